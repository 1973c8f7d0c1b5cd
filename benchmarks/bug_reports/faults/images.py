"""Faults in loading, resizing and normalising an image."""

import torch
from PIL import Image, ImageOps

from benchmarks.bug_reports.bodies import (
    WHERE,
    ask,
    attach,
    draw,
    ruled,
    upside_down,
)
from benchmarks.bug_reports.case import Case
from benchmarks.bug_reports.own_engine import toy
from benchmarks.bug_reports.own_engine.engine import Engine, Grid
from benchmarks.bug_reports.own_engine.toy import Json, Tensor


class BlueFirst(Engine):
    """Images are read with OpenCV, whose channels are in BGR order, and never turned to RGB."""

    def load(self, image: Image.Image) -> Image.Image:
        return Image.merge("RGB", super().load(image).split()[::-1])


class ExifIgnored(Engine):
    """The loader gives the stored pixels and ignores the EXIF orientation."""

    def load(self, image: Image.Image) -> Image.Image:
        return image.convert("RGB")


class TransparencyOnWhite(Engine):
    """A PNG's transparent pixels are put on white, where transformers keeps the colour under them."""

    def load(self, image: Image.Image) -> Image.Image:
        layer = ImageOps.exif_transpose(image).convert("RGBA")
        return Image.alpha_composite(Image.new("RGBA", layer.size, "white"), layer).convert("RGB")


class Letterboxed(Engine):
    """The image is padded to the size that was worked out for it, and not stretched."""

    def cut_up(self, image: Image.Image, options: Json) -> tuple[Tensor, Grid]:
        _, rows, columns = super().cut_up(image, options)[1]
        padded = ImageOps.pad(image, (columns * 14, rows * 14), color="black")
        return super().cut_up(padded, options | {"do_resize": False})


class NoAntialiasing(Engine):
    """The resize is a bare bilinear one, and not Pillow's bicubic with antialiasing."""

    def cut_up(self, image: Image.Image, options: Json) -> tuple[Tensor, Grid]:
        _, rows, columns = super().cut_up(image, options)[1]
        levels = torch.frombuffer(bytearray(image.tobytes()), dtype=torch.uint8)
        levels = levels.view(1, image.height, image.width, 3).permute(0, 3, 1, 2).float()
        small = torch.nn.functional.interpolate(levels, (rows * 14, columns * 14), mode="bilinear")
        resized = Image.fromarray(small[0].permute(1, 2, 0).round().byte().numpy())
        return super().cut_up(resized, options | {"do_resize": False})


class NormalisedTwice(Engine):
    """Two stages each subtract the mean and divide by the deviation."""

    def cut_up(self, image: Image.Image, options: Json) -> tuple[Tensor, Grid]:
        (pixels, grid), own = super().cut_up(image, options), toy.processor().image_processor
        mean, deviation = (torch.tensor(values)[:, None] for values in (own.image_mean, own.image_std))
        return ((pixels.unflatten(1, (3, -1)) - mean) / deviation).flatten(1), grid


class MaxPixelsIgnored(Engine):
    """The configured max_pixels is lost on loading, and the class's huge default applies."""

    def image_options(self, asked: Json) -> Json:
        return super().image_options({"size": {"longest_edge": 16_777_216}} | asked)


class AlwaysSquare(Engine):
    """Every image is padded to one square, whatever shape the model's processor would give it."""

    def cut_up(self, image: Image.Image, options: Json) -> tuple[Tensor, Grid]:
        return super().cut_up(ImageOps.pad(image, (max(image.size),) * 2, color="black"), options)


CASES = [
    Case(
        "blue-first",
        ask(attach("yellow triangle bottom left", "JPEG")),
        BlueFirst,
        "software-mansion/react-native-executorch#375",
        ("image_pixels",),
    ),
    Case(
        "exif-ignored",
        ask(upside_down("green square top right"), WHERE),
        ExifIgnored,
        "ollama/ollama#18418",
        ("image_pixels",),
    ),
    Case(
        "transparency-on-white",
        ask(attach(draw("red circle bottom left", ground="black"), transparency=(0, 0, 0))),
        TransparencyOnWhite,
        "vllm-project/vllm#44974",
        ("image_pixels",),
    ),
    Case(
        "letterboxed",
        ask(attach(draw("blue circle top left", (160, 120)))),
        Letterboxed,
        "ggml-org/llama.cpp#17577",
        ("image_pixels",),
    ),
    Case(
        "no-antialiasing",
        ask(attach(ruled("cyan circle top right"))),
        NoAntialiasing,
        "ggml-org/llama.cpp#27594",
        ("image_pixels",),
    ),
    Case(
        "normalised-twice",
        ask("green circle bottom right"),
        NormalisedTwice,
        "PaddlePaddle/PaddleOCR#6276",
        ("image_pixels",),
    ),
    Case(
        "max-pixels-ignored",
        ask(attach(draw("red triangle top right", (140, 140)))),
        MaxPixelsIgnored,
        "huggingface/transformers#41955",
        ("image_size",),
        ("image_pixels",),
    ),
    Case(
        "always-square",
        ask(attach(draw("blue square top right", (240, 100)))),
        AlwaysSquare,
        "ggml-org/llama.cpp#16206",
        ("image_size",),
        ("image_pixels",),
    ),
]
