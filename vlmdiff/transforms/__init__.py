"""Named changes to images and messages, used by a backend's overrides and by experiments."""
