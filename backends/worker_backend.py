"""The app's side of the worker protocol, which docs/architecture.md describes."""

import asyncio
import base64
import json
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import httpx
from pydantic import ValidationError

from backends.declarations import extras_taken, support_for
from backends.endpoint import Attached, HttpBackend, authorization, http_client
from backends.failures import known_cause
from backends.inside import keep_recorded, read_inside
from backends.launch.install.environments import interpreter
from backends.launch.process import Launch, Process
from backends.quantised import Quantised
from backends.workers.server import content_parts
from vlmdiff.config.backend import BackendConfig
from vlmdiff.errors import EngineError, OutOfMemoryError
from vlmdiff.inputs.decoding import Support
from vlmdiff.inputs.images import digest
from vlmdiff.inputs.openai_format import write_messages
from vlmdiff.mistakes import explain
from vlmdiff.redaction import scrub, secrets_of
from vlmdiff.runtime.backend import Vocabularies
from vlmdiff.runtime.inside import Bisection, Forced, Loaded, Measured
from vlmdiff.schema.job import Job
from vlmdiff.schema.steps import Precision, Scored, Step
from vlmdiff.schema.trace import Delta, EngineInfo, Evidence, Update, observed
from vlmdiff.sentences import say

WORKER_MAIN = Path(__file__).parent / "workers" / "main.py"
RAW_RESPONSE_LINES = 4000
_LARGE = 100_000
"""Bytes of JSON. Less is read and written on the event loop, where it takes less time than a thread would."""
OVERRIDES = ("chat_template", "processor", "ignore_eos")
BY_REPEATING = Support(how="emulated", note=say("It is asked once for each answer, with the next seed."))
_SETTINGS = {
    *("model", "revision", "served_name", "script", "trust_remote_code", "weights"),
    *("dtype", "device", "memory_share", "attention", "processor", "options"),
}


class WorkerBackend(HttpBackend):
    def __init__(self, name: str, config: BackendConfig, vocabularies: Vocabularies | None = None) -> None:
        """`vocabularies` goes unused, because a worker has the model's tokenizer in its own process."""
        endpoint = Attached(config) if config.url else Process(name, config, self.launch)
        super().__init__(config, endpoint, http_client(config))
        self.concurrency = config.concurrency or 1
        self._quantised = Quantised(config)

    async def launch(self, process: Process) -> Launch:
        """A `command` in the config takes the interpreter's place, and is given the worker's file."""
        engine, model = self.config.engine, self.config.model or ""
        if model.startswith((".", "/", "~")) and not Path(model).is_dir():
            raise EngineError(say("The model folder {model} does not exist.", model=model))
        python = await interpreter(engine, self.config, process)
        return Launch(
            [*python, str(WORKER_MAIN), engine, "--host", process.host, "--port", str(process.port)],
            {
                "VLMDIFF_WORKER_TOKEN": str(process.key),
                "VLMDIFF_WORKER_SETTINGS": json.dumps(self._settings()),
                "OMP_WAIT_POLICY": "PASSIVE",  # workers that share cores must not spin on them
            },
        )

    def _settings(self) -> dict[str, Any]:
        return self.config.model_dump(mode="json", include=_SETTINGS)

    def _on_ready(self, state: dict[str, Any]) -> None:
        """Called with the worker's /info reply once it is ready."""

    async def ready(self) -> None:
        await self.endpoint.ready(self._probe)

    async def _probe(self) -> str | None:
        url = self.endpoint.url
        try:
            response = await self.client.get(f"{url}/info", headers=authorization(self.endpoint), timeout=10)
            _check(response)
            state = response.json()
            if not state["ready"]:
                return str(state["detail"])
            info = EngineInfo.model_validate(state["info"])
            if info.engine != self.config.engine:
                raise EngineError(
                    say(
                        'The worker at {url} runs {engine}: set engine = "{engine}".',
                        url=url,
                        engine=info.engine,
                    )
                )
            self.info = await self._quantised.in_a_worker(info)
            self._on_ready(state)
            inside = {name: name in state.get("methods", ()) for name in ("record", "bisect")}
            self.capabilities = self.capabilities.replace(**inside)
        except httpx.HTTPError:
            raise EngineError(
                say("No vlmdiff worker answers at {url}. Start one with `vlmdiff worker`.", url=url)
            ) from None
        except (ValueError, KeyError, TypeError):
            raise EngineError(say("The server at {url} is not a vlmdiff worker.", url=url)) from None
        return None

    async def stream(self, job: Job) -> AsyncGenerator[Update, None]:
        support = support_for(self.capabilities.settings, job, self._as_sent(job).processor)
        job, answers = self._as_sent(job), job.decoding.n
        yield observed(raw_request=wire_job(job, logged=True), support=support)
        raw: list[str] = []
        async with aclosing(self._call("record" if job.recording else "generate", await _body(job))) as lines:
            async for line in lines:
                if job.recording and "recorded" in line:
                    await asyncio.to_thread(keep_recorded, job.recording, f"{line['recorded']}\n".encode())
                    yield Evidence({})  # a sign of progress
                    continue
                if "delta" in line:
                    delta = line["delta"]
                    steps = tuple(map(_step, delta.get("steps", ())))
                    token_ids = tuple(delta.get("token_ids", ()))
                    yield Delta(delta.get("text", ""), token_ids, steps, delta.get("reasoning", ""))
                else:
                    yield (evidence := await _evidence(line["evidence"]))
                    if "pixels" in evidence.fields:
                        line["evidence"]["pixels"] = evidence.fields["pixels"].model_dump()
                if len(raw) < RAW_RESPONSE_LINES:
                    raw.append(json.dumps(line, ensure_ascii=False))
        yield observed(raw_response="\n".join(raw))
        if answers > 1 and support["n"].how != "unsupported":
            async with aclosing(self._other_answers(job, answers)) as others:
                async for update in others:
                    yield update

    async def _other_answers(self, job: Job, answers: int) -> AsyncGenerator[Update, None]:
        texts: list[str] = []
        for number in range(1, answers):
            again, text = replace(job, decoding=job.decoding.replace(seed=job.decoding.seed + number)), ""
            async with aclosing(self._call("generate", await _body(again))) as lines:
                async for line in lines:
                    text = line.get("evidence", {}).get("text", text + line.get("delta", {}).get("text", ""))
                    yield Evidence({})  # a sign of progress
            texts.append(text)
            yield observed(other_answers=texts)

    def _as_sent(self, job: Job) -> Job:
        """The config's processor options go with each request: a worker elsewhere has not read them."""
        taken = extras_taken(self.capabilities.settings, job).keys() - {"n"}
        decoding = job.decoding.without(*(job.decoding.extras.keys() - taken))
        return replace(job, processor=self.config.processor | job.processor_options, decoding=decoding)

    async def prepare(self, job: Job) -> Evidence:
        (line,) = [line async for line in self._call("prepare", await _body(self._as_sent(job)))]
        return await _evidence(line["evidence"])

    async def score(
        self, job: Job, token_ids: Sequence[int], candidates: Sequence[Sequence[int]], precision: Precision
    ) -> list[Scored]:
        return await self._force("score", job, token_ids, candidates, precision)

    async def loaded(self) -> Loaded:
        (line,) = [line async for line in self._call("loaded", {"messages": []})]
        return read_inside(Loaded, line["loaded"])

    async def bisect(self, job: Job, forced: Forced, recording: IO[bytes]) -> Bisection:
        body = await _body(self._as_sent(job)) | forced._asdict()
        *passes, last = [line async for line in self._call("bisect", body | {"recording": recording})]
        return Bisection(
            read_inside(Measured, last["measured"]), {one["name"]: one["scored"] for one in passes}
        )

    async def _force(
        self,
        method: str,
        job: Job,
        token_ids: Sequence[int],
        candidates: Sequence[Sequence[int]],
        precision: Precision,
    ) -> list[Scored]:
        forced = {"token_ids": token_ids, "candidates": candidates, "precision": precision}
        body = await _body(self._as_sent(job)) | forced
        try:
            (line,) = [line async for line in self._call(method, body)]
        except EngineError as error:
            if known_cause(str(error)) == known_cause("out of memory"):
                raise OutOfMemoryError(str(error)) from None
            raise
        return list(line["scored"])

    async def _call(self, method: str, body: dict[str, Any]) -> AsyncGenerator[dict[str, Any], None]:
        url, (length, content) = f"{self.endpoint.url}/{method}", await _written(body)
        headers = {"Content-Type": "application/json", "Content-Length": str(length)}
        headers |= authorization(self.endpoint)
        try:
            async with self.client.stream("POST", url, content=content, headers=headers) as response:
                _check(response)
                async for text in response.aiter_lines():
                    line = await read_line(method, text)
                    if "error" in line:
                        said = scrub(line["error"], secrets_of(self.config.env, self.config.options))
                        raise EngineError(known_cause(said) or said)
                    if "done" in line:
                        return
                    yield line
            raise httpx.ReadError(say("the stream ended early"))
        except (httpx.HTTPError, json.JSONDecodeError) as error:
            raise await self.endpoint.lost(error) from None


def _check(response: httpx.Response) -> None:
    if response.status_code == httpx.codes.UNAUTHORIZED:
        raise EngineError(say("The worker refused the token. Name its variable in api_key_env."))
    if response.is_error:
        raise EngineError(
            say("The server answered HTTP {code}. Is it a vlmdiff worker?", code=response.status_code)
        )


async def _body(job: Job) -> dict[str, Any]:
    images = sum(len(job.blobs[image.sha256]) for image in job.conversation.media())
    return await asyncio.to_thread(wire_job, job) if job.pixels or images > _LARGE else wire_job(job)


async def _written(body: dict[str, Any]) -> tuple[int, bytes | AsyncIterator[bytes]]:
    """The JSON's length, and the JSON.

    A large one comes in chunks, because httpx keeps a request's bytes in a reference cycle, which would
    hold every image of a diagnosis until the next full collection.
    """
    if recording := body.pop("recording", None):
        first = await asyncio.to_thread(_as_json, body) + b"\n"
        return len(first) + recording.seek(0, 2), _followed_by(first, recording)
    images = sum(len(part["image_url"]["url"]) for part in content_parts(body["messages"], "image_url"))
    large = (
        images > _LARGE
        or content_parts(body["messages"], "video_url")
        or "pixels" in body
        or "token_ids" in body
    )
    data = await asyncio.to_thread(_as_json, body) if large else _as_json(body)
    return len(data), _chunks(data) if len(data) > _LARGE else data


def _as_json(body: dict[str, Any]) -> bytes:
    return json.dumps(body, separators=(",", ":"), allow_nan=False).encode()


async def _chunks(data: bytes) -> AsyncIterator[bytes]:
    for at in range(0, len(data), _LARGE):
        yield data[at : at + _LARGE]


async def _followed_by(first: bytes, file: IO[bytes]) -> AsyncIterator[bytes]:
    yield first
    file.seek(0)
    while chunk := await asyncio.to_thread(file.read, 2**20):
        yield chunk


async def read_line(method: str, text: str) -> dict[str, Any]:
    """In a replay's line, `scored` comes as Scored values. A recorded line is only passed on, as text."""
    if text.startswith('{"recorded":'):
        return {"recorded": text}
    if method in ("generate", "prepare") and len(text) <= _LARGE:
        line: dict[str, Any] = json.loads(text)
        return line
    return await asyncio.to_thread(_with_scores, text)


def _with_scores(text: str) -> dict[str, Any]:
    line: dict[str, Any] = json.loads(text)
    if "scored" in line:
        line["scored"] = tuple(map(_scored, line["scored"]))
    return line


async def _evidence(fields: dict[str, Any]) -> Evidence:
    return await asyncio.to_thread(read_evidence, fields) if fields.get("pixels") else read_evidence(fields)


def _step(raw: list[Any]) -> Step:
    token, logprob, top = raw
    return Step(token, logprob, tuple(map(tuple, top)))


def _scored(raw: list[Any]) -> Scored:
    step, pairs, normaliser = raw
    return Scored(_step(step), dict(pairs), normaliser)


def wire_job(job: Job, logged: bool = False) -> dict[str, Any]:
    body: dict[str, Any] = {
        "messages": write_messages(job.conversation, None if logged else job.blobs),
        "decoding": job.decoding.model_dump(mode="json"),
        "chat_template": job.chat_template,
        "processor": job.processor,
        "ignore_eos": job.ignore_eos,
    }
    transplants: dict[str, Any] = {
        "prompt": job.prompt,
        "prompt_token_ids": job.prompt_token_ids,
        "frames": job.frames,
        "mechanisms": job.mechanisms or None,
        "variations": job.variations or None,
        "config": job.config or None,
    }
    if job.pixels and not logged:
        tiles = [{"png": base64.b64encode(job.blobs[tile.sha256]).decode()} for tile in job.pixels.tiles]
        transplants["pixels"] = job.pixels.model_dump() | {"tiles": tiles}
    return body | {name: value for name, value in transplants.items() if value is not None}


def read_evidence(fields: dict[str, Any]) -> Evidence:
    """Trace fields as a worker sends them, with pixels as `encode_pixels` returns them."""
    blobs = {}
    if pixels := fields.get("pixels"):
        tiles = []
        for tile in pixels["tiles"]:
            data = base64.b64decode(tile["png"])
            blobs[name := digest(data)] = data
            tiles.append({"sha256": name, "width": tile["width"], "height": tile["height"]})
        fields = fields | {"pixels": pixels | {"tiles": tiles}}
    try:
        return observed(blobs, **fields)
    except ValidationError as error:
        raise EngineError(
            say("The engine's evidence cannot be read: {error}.", error=explain(error.errors()))
        ) from None
