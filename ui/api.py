"""The documented API: the only events that Gradio lists. See docs/api.md."""

import asyncio
from dataclasses import replace
from functools import partial
from typing import Any

import gradio as gr
from gradio.events import api

from ui.access.gradio_guard import names_a_file
from ui.compare.visibility import as_shown_to, visible_run
from ui.identity import allowance_of, spend_gpu_quota_of, viewer_of
from ui.page import Page, handler
from vlmdiff.errors import InputError
from vlmdiff.inputs.openai_format import parse_body
from vlmdiff.runs.runner import Runner
from vlmdiff.schema.request import Request
from vlmdiff.schema.run import Origin, Run
from vlmdiff.sentences import say


def with_api(page: Page, runner: Runner) -> Page:
    async def compare(
        body: dict[str, Any],
        backends: list[str] | None = None,
        diagnose: bool = False,
        request: gr.Request = None,  # type: ignore[assignment]
    ) -> dict[str, Any]:
        """Send an OpenAI chat-completions body to the backends (default: all), and return the run."""
        viewer, allowance = viewer_of(request, "compare"), allowance_of(request)
        spend_gpu_quota_of(request)  # An event runs in a task of the queue, not of its request.
        if backends is not None and not (
            isinstance(backends, list) and all(isinstance(n, str) for n in backends)
        ):
            raise InputError(say("backends must be a list of backends' names."))
        if backends == []:
            raise InputError(say("Pick at least one engine, or leave backends out for all of them."))
        parsed = await asyncio.to_thread(parse_body, body, runner.pool.config.limits)
        columns = runner.pool.columns(backends)
        upload = partial(allowance.upload, sum(map(len, parsed.blobs.values())))
        started = await runner.start(
            Request(
                conversation=parsed.conversation,
                decoding=parsed.decoding,
                columns=columns,
                samples=parsed.samples,
            ),
            parsed.blobs,
            Origin(author=viewer.name),
            "full" if diagnose else "replay",
            parsed.notes,
            [upload, allowance.diagnosis] if diagnose else [upload],
        )
        return _as_json(as_shown_to(viewer, await runner.finished(started.id)))

    async def run(run_id: str, request: gr.Request = None) -> dict[str, Any]:  # type: ignore[assignment]
        """A stored run, by its ID."""
        return _as_json(await visible_run(runner, viewer_of(request, "compare"), str(run_id)))

    def build(blocks: gr.Blocks) -> None:
        page.build(blocks)
        for function in (compare, run):
            api(handler(function), api_name=function.__name__, concurrency_limit=None)

    return replace(page, build=build)


def _as_json(run: Run) -> dict[str, Any]:
    data = run.model_dump(mode="json")
    if names_a_file(data["request"]["decoding"]):
        raise InputError(
            say("Gradio would take this run's JSON schema or tools for a file. Use GET runs/{id}.", id=run.id)
        )
    return data
