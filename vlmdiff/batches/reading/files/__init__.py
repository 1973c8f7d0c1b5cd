"""Finding and opening the files of an upload, an archive or a folder."""
