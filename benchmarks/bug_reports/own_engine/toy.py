"""The toy model's files, each loaded once."""

import functools
from pathlib import Path
from typing import Any

import torch
import transformers

ROOT = Path(__file__).resolve().parents[3]
FOLDER = ROOT / "tests" / "support" / "toy_model"
END, IMAGE, CONTEXT = 1, 5, 1024
PAD, OPEN, CLOSE = "<|image_pad|>", "<|vision_start|>", "<|vision_end|>"

Json = dict[str, Any]
Tensor = Any

torch.set_num_threads(1)
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@functools.cache
def processor() -> Any:
    return transformers.AutoProcessor.from_pretrained(FOLDER)


@functools.cache
def model() -> Any:
    return transformers.AutoModelForImageTextToText.from_pretrained(FOLDER, dtype=torch.float32).eval()


@functools.cache
def weights(dtype: str) -> dict[str, Tensor]:
    named = model().state_dict().items()
    return {name.removeprefix("model."): value.to(getattr(torch, dtype)) for name, value in named}


@functools.cache
def token_bytes(token: int) -> bytes:
    """Byte-level BPE writes printable bytes as themselves, and the rest from U+0100 on."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    rest = [byte for byte in range(256) if byte not in printable]
    letters = processor().tokenizer.convert_ids_to_tokens(token)
    return bytes(ord(letter) if ord(letter) < 256 else rest[ord(letter) - 256] for letter in letters)
