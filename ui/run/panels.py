"""The evidence, one panel for each kind."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ui.rendering import render
from ui.run import blocks, drift, pictures, tokens
from ui.run.frames import frame_views
from ui.run.text import Segment, aligned_prompt
from vlmdiff.diff.alignment import same_model, special_texts
from vlmdiff.diff.placeholders import written_like
from vlmdiff.errors import NotFoundError
from vlmdiff.inputs.decoding import SETTINGS
from vlmdiff.inputs.images import Blobs
from vlmdiff.schema.differences import Stage
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Result, Run
from vlmdiff.sentences import say
from vlmdiff.transforms.tile_files import TileReader

_CHIPS_AT_FIRST = {"prompt_tokens": 4000, "output_tokens": 900}
"""Over all columns. An output token brings its five likeliest along."""


class Panel(NamedTuple):
    title: str
    values: Callable[[Run, Blobs], dict[str, Any]]
    applies: Callable[[Run], object] = lambda _: True
    needs_images: bool = False


def _prompt(run: Run, _: Blobs) -> dict[str, Any]:
    reference, specials = run.result(run.reference), special_texts(*run.results)

    def aligned(result: Result, prompt: str) -> list[Segment]:
        comparable = reference.prompt if same_model(reference, result) else None
        return aligned_prompt(written_like(prompt, comparable or prompt), prompt, specials)

    return {"prompts": {r.backend: aligned(r, r.prompt) for r in run.results if r.prompt}}


def _chips(name: str, run: Run, result: Result) -> list[tokens.Chip]:
    reference = run.result(run.reference)
    if name == "prompt_tokens":
        return tokens.prompt_chips(reference, result)
    return tokens.output_chips(reference, result, run.results)


def _tokens(name: str, run: Run, _: Blobs) -> dict[str, Any]:
    allowance = _CHIPS_AT_FIRST[name] // len(run.results)
    outlines = {r.backend: blocks.outline(_chips(name, run, r), allowance) for r in run.results}
    return {"blocks": outlines, "likeliest": tokens.likeliest}


def _settings(run: Run, _: Blobs) -> dict[str, Any]:
    request = run.request
    asked = request.decoding.model_dump(mode="json")

    def differs(result: Result, name: str) -> bool:
        fixes = (fix.replace(images=()) for fix in request.column(result.backend).fixes)
        wanted = Job(request.conversation, request.decoding, {}).with_overrides(*fixes).decoding
        return name in wanted.departures(result.settings or {})

    extra = dict.fromkeys(name for result in run.results for name in result.support if name not in SETTINGS)
    return {"asked": asked, "names": [*SETTINGS, *extra], "differs": differs, "as_json": _json}


def _pixels(run: Run, reader: TileReader) -> dict[str, Any]:
    reference = run.result(run.reference)
    # The reference comes last, when comparing the others with it has decoded its tiles.
    in_turn = sorted(run.results, key=lambda result: result is reference)
    views = {result.backend: pictures.tile_view(reference, result, reader) for result in in_turn}
    return {"seen": [views[result.backend] for result in run.results]}


def _json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


PANELS = {
    "prompt": Panel("Prompt", _prompt),
    "prompt_tokens": Panel(say("Prompt tokens"), partial(_tokens, "prompt_tokens")),
    "output_tokens": Panel(say("Output tokens"), partial(_tokens, "output_tokens")),
    "settings": Panel("Settings", _settings),
    "pixels": Panel(
        "Pixels",
        lambda run, blobs: _pixels(run, TileReader(blobs)),
        lambda run: any(run.request.conversation.images()),
        True,
    ),
    "frames": Panel(
        "Frames",
        lambda *given: {"views": frame_views(*given)},
        lambda run: any(run.request.conversation.videos()),
        True,
    ),
    "boxes": Panel("Boxes", lambda *given: {"drawn": pictures.drawn_boxes(*given)}, pictures.boxes_of, True),
    "drift": Panel("Drift", lambda *_: {"drift": drift}, lambda run: len(run.results) > 1),
    "experiments": Panel("Experiments", lambda *_: {}, lambda run: run.experiments),
    "raw": Panel("Raw", lambda *_: {"as_json": _json}),
}
STAGE_PANELS: dict[Stage, str] = {
    "template": "prompt",
    "tokens": "prompt_tokens",
    "image_loading": "pixels",
    "resize": "pixels",
    "model": "drift",
    "decoding": "settings",
    "text": "output_tokens",
}
_PRIVATE_PANELS = ("settings", "experiments")


def stage_panels(run: Run) -> dict[Stage, str]:
    shown = "frames" if any(run.request.conversation.videos()) else "pixels"
    return {stage: shown if panel == "pixels" else panel for stage, panel in STAGE_PANELS.items()}


def panels_of(run: Run, private: bool = False) -> dict[str, Panel]:
    names = _PRIVATE_PANELS if private else PANELS
    return {name: PANELS[name] for name in names if PANELS[name].applies(run)}


def render_panel(name: str, run: Run, blobs: Blobs, live: bool = True) -> str:
    """`live` adds the buttons, which need the app behind them."""
    return render(f"run/{name}.html", run=run, live=live, **PANELS[name].values(run, blobs))


def render_pixels(run: Run, reader: TileReader) -> str:
    """For a caller that draws the same tiles again, since a large one takes long to decode."""
    return render("run/pixels.html", run=run, live=True, **_pixels(run, reader))


def render_block(name: str, run: Run, column: str, start: int, stop: int) -> str:
    """What a closed block of a token panel holds."""
    result = next((result for result in run.results if result.backend == column), None)
    chips = _chips(name, run, result) if result and name in _CHIPS_AT_FIRST else []
    if not 0 <= start < stop <= len(chips):
        raise NotFoundError(say("The run has no such tokens."))
    block = blocks.opened(chips, start, stop)
    return render("run/block.html", result=result, block=block, likeliest=tokens.likeliest)
