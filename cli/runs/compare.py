"""Reading, running and printing one comparison."""

import asyncio
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console

from cli.runs.progress import Say, progress
from cli.runs.terminal import print_run
from cli.wiring import build_runner, open_store
from vlmdiff.config.file import Config, load_config
from vlmdiff.errors import InputError
from vlmdiff.inputs.conversation import Conversation, Message, TextPart
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.inputs.images import Blobs
from vlmdiff.inputs.limits import Limits
from vlmdiff.inputs.media import read_media
from vlmdiff.inputs.openai_format import ParsedBody, parse_body
from vlmdiff.inputs.pasted import load_request
from vlmdiff.runs.runner import Runner
from vlmdiff.schema.findings import Depth
from vlmdiff.schema.request import PASTED_COLUMN, Column, Request
from vlmdiff.schema.run import Run


def read_input(
    images: list[Path],
    prompt: str | None,
    system: str | None,
    request: Path | None,
    max_tokens: int | None,
    limits: Limits,
    decoding: Mapping[str, Any] | None = None,
) -> ParsedBody:
    if request and (prompt is not None or system is not None):
        raise InputError("Give either --request, or --prompt and --system; not both.")
    if request:
        body = _read_request(request, images, limits)
    elif prompt is None:
        raise InputError("Give --prompt TEXT, with --image FILE for each image, or --request FILE.")
    else:
        read = [read_media(_read(path), path.name, limits) for path in images]
        question = (*(part for part, _ in read), TextPart.parse({"text": prompt}, "--prompt"))
        messages = [Message(role="user", content=question)]
        if system is not None:
            text = TextPart.parse({"text": system}, "--system")
            messages.insert(0, Message(role="system", content=(text,)))
        blobs = {name: data for _, kept in read for name, data in kept.items()}
        body = ParsedBody(Conversation(messages=tuple(messages)), Decoding(), blobs)
    flags = dict(decoding or {}) | ({"max_tokens": max_tokens} if max_tokens else {})
    return replace(body, decoding=Decoding.parse(body.decoding.model_dump() | flags, "Decoding settings"))


def _read_request(path: Path, images: list[Path], limits: Limits) -> ParsedBody:
    """The files take the places of the images that the request names and does not hold, in order."""
    left = list(images)

    def next_file(_: str) -> bytes:
        if not left:
            raise InputError(
                "The request names an image by a URL, a path or a variable. vlmdiff never fetches a URL or "
                "opens a path from a request: give one --image FILE for each such image, in order."
            )
        return _read(left.pop(0))

    piped = str(path) == "-"
    source = load_request(sys.stdin.buffer.read()) if piped else load_request(_read(path), str(path))
    body = parse_body(source, limits, next_file)
    if left:
        raise InputError(
            f"--image {left[0]} has no place in the request. With --request, each --image stands for an "
            "image that it names by a URL, a path or a variable."
        )
    return body


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def compare(
    config: Config, body: ParsedBody, names: list[str] | None, pasted: str | None, depth: Depth
) -> Run:
    with open_store(config) as store, progress() as say:
        runner = build_runner(config, store, restarts=True)
        return asyncio.run(run_to_end(runner, body, names, pasted, depth, say))


async def run_to_end(
    runner: Runner, body: ParsedBody, names: Sequence[str] | None, pasted: str | None, depth: Depth, say: Say
) -> Run:
    async with runner:
        columns = runner.pool.columns(names)
        if pasted:
            columns += (Column.parse({"name": PASTED_COLUMN, "pasted": pasted}, "The pasted answer"),)
        request = Request(
            conversation=body.conversation, decoding=body.decoding, columns=columns, samples=body.samples
        )
        run = await runner.start(request, body.blobs, depth=depth, notes=body.notes)
        async for run in runner.watch(run.id, 0.3):  # noqa: B020
            if run.state in ("running", "diagnosing"):
                say(_activity(run))
        return run


def _activity(run: Run) -> str:
    """What is known comes first, since a model can take minutes to load, and experiments as long."""
    known = [f"{r.backend} failed: {r.error}" for r in run.results if r.status == "error"]
    found = dict.fromkeys(f"{f.cause} {f.status}" for f in run.findings if not f.harmless)
    known += [f"So far: {', '.join(found)}."] if found else []
    waiting = (f"{r.backend}: {r.activity or 'answering'}" for r in run.results if r.status == "running")
    return " ".join([*known, "; ".join(waiting) or run.diagnosis.activity or "Comparing"])


def stored(config: Path | None, run_id: str) -> tuple[Run, Blobs]:
    with open_store(load_config(config)) as store:
        store.heartbeat()  # marks runs whose process has died
        run = store.get(run_id)
        return run, store.blobs(run.blob_names())


def write(run: Run, as_json: bool, prompts: bool, experiments: bool = False) -> None:
    if as_json:
        sys.stdout.buffer.write(run.model_dump_json().encode() + b"\n")
    else:
        print_run(run, Console(highlight=False), prompts, experiments)
