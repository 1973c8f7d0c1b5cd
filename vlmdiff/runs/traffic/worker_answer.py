"""A worker speaks no OpenAI, so vlmdiff is the server: it asks the worker, and writes the completion."""

import asyncio
from dataclasses import replace

from vlmdiff.errors import EngineError, InputError
from vlmdiff.inputs.openai_format import ParsedBody
from vlmdiff.runs.traffic import requests
from vlmdiff.runs.traffic.answer import Answer
from vlmdiff.runtime.generation import Generation
from vlmdiff.runtime.pool import BackendPool, ConfiguredBackend
from vlmdiff.runtime.relay import AppRequest
from vlmdiff.runtime.scheduler import Priority
from vlmdiff.schema.job import Job
from vlmdiff.schema.request import Request
from vlmdiff.schema.run import Result
from vlmdiff.schema.trace import Evidence, Update, observed
from vlmdiff.sentences import say

_SAMPLED = say(
    "The request set no temperature, so it is {usual:g}, as in OpenAI's API.",
    usual=requests.USUAL_TEMPERATURE,
)


class WorkerAnswer(Answer):
    def __init__(
        self, configured: ConfiguredBackend, request: AppRequest, parsed: ParsedBody, pool: BackendPool
    ) -> None:
        super().__init__(configured, request)
        self._parsed, self._pool = parsed, pool
        self.choices = parsed.decoding.n
        self.updates: asyncio.Queue[Update | None] = asyncio.Queue()
        """Of the first choice. None follows the last."""
        self.generation.on_update = self._take
        self._generations = [self.generation]

    def results(self) -> list[Result]:
        """One for each choice. Raises the reason if one of them failed."""
        for one in self._generations:
            if one.status in ("error", "cancelled") and not (self.choices == 1 and self._has_finished()):
                raise (InputError if one.refused else EngineError)(
                    one.error or say("The answer was cancelled.")
                )
        results = [one.result() for one in self._generations]
        if results[0].inputs_only:
            raise InputError(say("This backend has no weights, so it cannot answer."))
        return results

    def _has_finished(self) -> bool:
        return bool(self.generation.builder.fields().get("finish_reason"))

    def abandon(self) -> None:
        """An answer that has ended still gets the rest of its evidence."""
        if self.choices > 1 or not self._has_finished():
            self.stop()

    async def _produce(self) -> None:
        parsed, name = self._parsed, self.configured.name
        request = Request(conversation=parsed.conversation, decoding=parsed.decoding)
        try:
            job = await self._pool.job(request, self._pool.columns([name])[0], parsed.blobs)
        except Exception as error:
            self.generation.fail(error)
            return
        await self._answer(self.generation, job, 0)
        while self._generations[-1].status == "ok" and len(self._generations) < self.choices:
            self._generations.append(another := Generation(name, self.configured))
            await self._answer(another, job, len(self._generations) - 1)
        if others := [one.result().text for one in self._generations[1:] if one.status == "ok"]:
            self.generation.builder.add(observed(other_answers=others))

    async def _answer(self, generation: Generation, job: Job, choice: int) -> None:
        """Each choice is a request of its own, so that it has its own ending and count of tokens."""
        decoding = job.decoding.replace(n=1, seed=job.decoding.seed + choice)
        await generation.produce(replace(job, decoding=decoding), Priority.INTERACTIVE)

    def _take(self, update: Update) -> None:
        """A worker says what it does with each setting before it answers."""
        if isinstance(update, Evidence) and "support" in update.fields:
            requests.check_settings(self.request.body, self._parsed.decoding, update.fields["support"])
        self.updates.put_nowait(update)

    def _close(self) -> None:
        for generation in self._generations:
            generation.end("cancelled")
        self.generation.on_update = self.updates.put_nowait  # A cycle would keep the images in memory.
        self.updates.put_nowait(None)

    async def read(self) -> ParsedBody:
        sampled = self.request.body.get("temperature") is None
        return replace(self._parsed, notes=(_SAMPLED,) * sampled)
