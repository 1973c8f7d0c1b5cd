"""The truth about a case, found with no part of vlmdiff.

Each difference was read in its engine's source. It is true of a case when transformers, made to differ in
all of the case's ways, gives the engine's logprobs as closely as bfloat16 gives float32's.
"""

import functools
import io
import math
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import AutoModelForImageTextToText, AutoProcessor

from benchmarks.real_faults import checkpoint
from benchmarks.real_faults.engines import Step
from benchmarks.real_faults.scenes import Scene
from examples.small_smolvlm import LONGEST_EDGE, TILE

CAUSES = {
    "space": "chat_template",  # llama.cpp gives the template a string, which then writes "User: <image>"
    "newline": "chat_template",  # llama.cpp joins a message's parts with one, and older builds an image too
    "chatml": "chat_template",  # llama.cpp falls back to it when it cannot parse the model's template
    "no_template": "chat_template",  # Ollama does not know this template, and then uses none
    "bare_system": "chat_template",  # llama.cpp's built-in smolvlm template gives a system message no role
    "message_for_each_part": "chat_template",  # Ollama's OpenAI route
    "system_prompt": "chat_template",  # a SYSTEM line in Ollama's Modelfile
    "one_tile": "image_size",  # llama.cpp before it made tiles, and vLLM with do_image_splitting off
    "padding": "image_pixels",  # llama.cpp keeps the image's shape, and fills the rest with black
    "filters": "image_pixels",  # llama.cpp's own cubic and bilinear, neither of which antialiases
    "early_filters": "image_pixels",  # the same before 9222, when the bilinear stopped short of the corner
    "exif_ignored": "image_pixels",  # llama.cpp's stb_image, and the processor's loader in transformers 5.17
    "alpha_on_white": "image_pixels",  # vLLM's rgba_to_rgb
    "repeat_penalty": "decoding",  # Ollama's default of 1.1, which its OpenAI route cannot turn off
    "weights": "model",  # a quantised model file
    "projector": "model",  # a quantised mmproj file
    "kv_cache": "model",  # --cache-type-k and --cache-type-v
    "rope": "model",  # --rope-freq-base, and the like
}
"""Every difference, with the cause that it should be reported under. Those of `model` are not imitated."""
SYSTEM_PROMPT = "You are a concise assistant for a shop."


@functools.cache
def _loaded(dtype: torch.dtype) -> Any:
    return AutoModelForImageTextToText.from_pretrained(checkpoint.folder(), dtype=dtype)


@functools.cache
def _processor() -> Any:
    return AutoProcessor.from_pretrained(checkpoint.folder())


def drift(scene: Scene, answer: list[Step], differences: Collection[str]) -> float:
    """The mean difference from the engine's logprobs, over its five likeliest tokens at each position."""
    given = [value for _, top in answer for value in top.values()]
    return float(np.abs(_logprobs(scene, answer, differences, torch.float32) - given).mean())


def floor(scene: Scene, answer: list[Step], differences: Collection[str]) -> float:
    exact, rounded = (_logprobs(scene, answer, differences, one) for one in (torch.float32, torch.bfloat16))
    return float(np.abs(exact - rounded).mean())


def _logprobs(scene: Scene, answer: list[Step], differences: Collection[str], dtype: torch.dtype) -> Any:
    inputs = _inputs(scene, differences)
    forced = torch.tensor([[_id(token) for token, _ in answer[:-1]]], dtype=torch.long)
    ids = torch.cat([inputs["input_ids"], forced], 1)
    with torch.no_grad():
        logits = _loaded(dtype)(input_ids=ids, pixel_values=inputs.get("pixel_values")).logits
    rows = logits[0, -len(answer) :].float().log_softmax(-1)
    return np.array([row[_id(token)] for row, (_, top) in zip(rows, answer, strict=True) for token in top])


def _id(token: int | str) -> int:
    return token if isinstance(token, int) else int(_processor().tokenizer.encode(token)[0])


def _inputs(scene: Scene, differences: Collection[str]) -> Any:
    prompt = _prompt(scene, differences)
    if scene.image is None:
        return _processor()(text=prompt, return_tensors="pt")
    image = _read(scene.image, differences)
    tiled = "one_tile" not in differences
    inputs = _processor()(text=prompt, images=[image], do_image_splitting=tiled, return_tensors="pt")
    if {"padding", "filters", "early_filters"} & set(differences):
        tiles = np.stack(_tiles(image, differences))
        inputs["pixel_values"] = torch.tensor(tiles).permute(0, 3, 1, 2)[None].float() / 127.5 - 1
    return inputs


def _prompt(scene: Scene, differences: Collection[str]) -> str:
    image, system = "<image>" if scene.image else "", scene.system
    if "system_prompt" in differences and system is None:
        system = SYSTEM_PROMPT
    if image:
        image += "\n" * ("newline" in differences) + "\n\n" * ("message_for_each_part" in differences)
    if "no_template" in differences:
        return image + scene.question
    if "chatml" in differences:
        turns = [("system", system)] * bool(system) + [("user", image + scene.question)]
        return (
            "".join(f"<|im_start|>{r}\n{text}<|im_end|>\n" for r, text in turns) + "<|im_start|>assistant\n"
        )
    start = ""
    if system:
        start = f"{system}\n\n" if "bare_system" in differences else f"System: {system}<end_of_utterance>\n"
    space = " " if "space" in differences or not image else ""
    return f"<|im_start|>{start}User:{space}{image}{scene.question}<end_of_utterance>\nAssistant:"


def _read(data: bytes, differences: Collection[str]) -> Image.Image:
    image: Image.Image = Image.open(io.BytesIO(data))
    if "exif_ignored" not in differences:
        image = ImageOps.exif_transpose(image)
    if "alpha_on_white" in differences:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return Image.fromarray(np.asarray(image.convert("RGB")))


def _tiles(image: Image.Image, differences: Collection[str]) -> list[Any]:
    """As in llama.cpp's mtmd_image_preprocessor_idefics3: the grid row by row, and then the overview."""
    own, pads = "filters" in differences or "early_filters" in differences, "padding" in differences
    if "one_tile" in differences:
        return [_fitted(image, TILE, TILE, _cubic if own else _lanczos, pads)]
    scale = LONGEST_EDGE / max(image.size)
    width, height = (math.ceil(side * scale / TILE) * TILE for side in image.size)
    grid = _fitted(image, width, height, _cubic if own else _lanczos, pads)
    tiles = [grid[y : y + TILE, x : x + TILE] for y in range(0, height, TILE) for x in range(0, width, TILE)]
    return [*tiles, _bilinear(image, "filters" in differences) if own else _lanczos(image, TILE, TILE)]


def _fitted(image: Image.Image, width: int, height: int, resize: Any, pads: bool) -> Any:
    if not pads:
        return resize(image, width, height)
    scale = min(np.float32(width) / image.width, np.float32(height) / image.height)
    inner = min(math.ceil(image.width * scale), width), min(math.ceil(image.height * scale), height)
    left, top = (width - inner[0]) // 2, (height - inner[1]) // 2
    canvas = np.zeros((height, width, 3), np.uint8)
    canvas[top : top + inner[1], left : left + inner[0]] = resize(image, *inner)
    return canvas


def _lanczos(image: Image.Image, width: int, height: int) -> Any:
    return np.asarray(image.resize((width, height), Image.Resampling.LANCZOS))


def _cubic(image: Image.Image, width: int, height: int) -> Any:
    """The cubic through four neighbours, with output pixel 0 on input pixel 0."""
    values = np.asarray(image, np.float64)
    for axis, size in ((1, width), (0, height)):
        at = np.arange(size) * values.shape[axis] / size
        base = at.astype(int)
        t = (at - base).reshape([-1 if one == axis else 1 for one in range(3)])
        before, here, after, last = (values.take(base + step, axis, mode="clip") for step in (-1, 0, 1, 2))
        values = (
            -t * (t - 1) * (t - 2) / 6 * before
            + (t + 1) * (t - 1) * (t - 2) / 2 * here
            - (t + 1) * t * (t - 2) / 2 * after
            + (t + 1) * t * (t - 1) / 6 * last
        )
    return values.round().clip(0, 255).astype(np.uint8)


def _bilinear(image: Image.Image, to_the_corner: bool) -> Any:
    """An overview, rounded down. Short of the corner, it is the start of one that is a pixel larger."""
    side, values = TILE + (not to_the_corner), torch.tensor(np.asarray(image)).permute(2, 0, 1)[None].float()
    resized = torch.nn.functional.interpolate(values, (side, side), mode="bilinear", align_corners=True)
    return resized[0, :, :TILE, :TILE].permute(1, 2, 0).numpy().astype(np.uint8)
