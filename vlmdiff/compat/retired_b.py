"""Released names of the case readers, whose job a library now does."""

from vlmdiff.inputs.encodings import detect_encoding


def likeliest_encoding(data: bytes) -> str | None:
    return detect_encoding(data)
