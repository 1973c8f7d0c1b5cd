"""Faults in which the model gets the right inputs and computes something else."""

import torch

from benchmarks.bug_reports.bodies import (
    SEE,
    ask,
    attach,
    draw,
)
from benchmarks.bug_reports.case import Case
from benchmarks.bug_reports.own_engine.engine import Answer, Engine
from benchmarks.bug_reports.own_engine.toy import Tensor


class FlatPositions(Engine):
    """Image tokens get running positions like text, and not rows and columns."""

    def inputs(self, answer: Answer) -> tuple[Tensor, Tensor]:
        x, _ = super().inputs(answer)
        return x, torch.arange(len(x))[:, None].expand(-1, 3)


class LostOffset(Engine):
    """Decoding starts at position 0 and then uses the cache's length, without the image's offset."""

    def next_position(self, positions: Tensor, written: int) -> int:
        if int(positions.max()) + 1 == len(positions):
            return super().next_position(positions, written)
        return 0 if written == 1 else len(positions) + written - 1


class DefaultRopeBase(Engine):
    """rope_theta is not read from the config, so it is 10,000."""

    rope_base = 10000.0


class TiedHead(Engine):
    """The checkpoint's own output layer is skipped, and the embeddings are used in its place."""

    head = "language_model.embed_tokens.weight"


class NoVisionRope(Engine):
    """The vision tower attends without its two-dimensional rotary embedding."""

    def patch_angles(self, cells: Tensor) -> Tensor:
        return super().patch_angles(cells * 0)


class RasterPatches(Engine):
    """The vision tower reads patches as if they came row by row, when they come in blocks."""

    def see(self, patches: Tensor, rows: int, columns: int) -> Tensor:
        misread = patches.view(rows // 2, 2, columns // 2, 2, -1).transpose(1, 2)
        return super().see(misread.reshape(patches.shape), rows, columns)


class OtherRopeLayout(Engine):
    """Rotary frequencies are shared between the axes in another layout, interleaved against sections."""

    rope_axes = (1, 2) * 8


CASES = [
    Case(
        "flat-positions",
        ask("yellow square bottom left"),
        FlatPositions,
        "linkedin/Liger-Kernel#276",
        ("model",),
    ),
    Case("lost-offset", ask("blue circle bottom right"), LostOffset, "Blaizzy/mlx-vlm#1619", ("model",)),
    Case(
        "default-rope-base",
        ask("yellow square top left", SEE),
        DefaultRopeBase,
        "vllm-project/vllm#9503",
        ("model",),
    ),
    Case("tied-head", ask("green square bottom left"), TiedHead, "vllm-project/vllm#20549", ("model",)),
    Case("no-vision-rope", ask("cyan triangle top right"), NoVisionRope, "warpfront/hipfire#324", ("model",)),
    Case("raster-patches", ask("red circle top right"), RasterPatches, "vllm-project/vllm#52932", ("model",)),
    Case(
        "other-rope-layout",
        ask(attach(draw("green triangle bottom right", (100, 400)))),
        OtherRopeLayout,
        "vllm-project/vllm-omni#1784",
        ("model",),
    ),
]
