"""The user's own `generate` function, and their `load` and `score` if they have them."""

import base64
import importlib.util
import inspect
import platform
import queue
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...workers.server import Channel, Json, Refused, Report, content_parts
from .results import ScriptAnswer, scored

_CLAIMS = ("applied", "emulated", "different", "unsupported")
_INFO = ("version", "dtype", "device")


def load(settings: Json, report: Report) -> "ScriptEngine":
    path = Path(settings["script"]).resolve()
    report(f"Loading {path.name}")
    spec = importlib.util.spec_from_file_location("vlmdiff_script", path)
    if spec is None or spec.loader is None or not path.is_file():
        raise Refused(f"{path} is not a Python file.")
    sys.path.insert(0, str(path.parent))  # as `python FILE` would
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not callable(getattr(module, "generate", None)):
        raise Refused(f"{path.name} must define generate(messages, images, settings).")
    declared = _declared(getattr(module, "SETTINGS", ()), settings.pop("declarable"))
    said = module.load(settings) if hasattr(module, "load") else None
    return ScriptEngine(module, settings, said if isinstance(said, Mapping) else {}, declared)


def _declared(listed: Any, known: list[str]) -> Json:
    """A list of names, or a dict of claims such as `"applied"` and `"different: why"`."""
    declared = {}
    for name, claim in (listed if isinstance(listed, Mapping) else dict.fromkeys(listed, "applied")).items():
        how, _, note = str(claim).partition(":")
        if name not in known:
            raise Refused(f"The script's SETTINGS has {name!r}; it may have: {', '.join(known)}.")
        if how not in _CLAIMS:
            raise Refused(f"In the script's SETTINGS, {name} must begin with one of: {', '.join(_CLAIMS)}.")
        declared[name] = {"how": how, "note": note.strip()}
    return declared


class ScriptEngine:
    def __init__(self, module: Any, settings: Json, said: Mapping[str, Any], declared: Json) -> None:
        self.module, self.processor = module, settings["processor"]
        self._calls: queue.SimpleQueue[tuple[Callable[[], None], Future[None]]] = queue.SimpleQueue()
        self.info = {
            "engine": "script",
            "model": settings["model"],
            "revision": settings["revision"],
            "dtype": None if settings["dtype"] == "auto" else settings["dtype"],
            "libraries": {"python": platform.python_version(), "script": Path(settings["script"]).name},
        } | {name: str(said[name]).removeprefix("torch.") for name in _INFO if said.get(name)}
        self.score = self._score if callable(getattr(module, "score", None)) else None
        self.declared = declared
        self._model = said.get("model")
        if hasattr(self._model, "named_modules"):
            self.loaded, self.record = self._loaded, self._record

    def work(self) -> None:
        """Call the script on the thread that loaded it: torch's modes and devices are per thread."""
        while True:
            call, outcome = self._calls.get()
            try:
                outcome.set_result(call())
            except SystemExit:
                outcome.set_exception(Refused("The script called sys.exit."))
            except BaseException as error:
                outcome.set_exception(error)

    def _on_main_thread(self, call: Callable[[], None]) -> None:
        outcome: Future[None] = Future()
        self._calls.put((call, outcome))
        outcome.result()

    @contextmanager
    def _arguments(self, job: Json, channel: Channel) -> Iterator[tuple[list[Json], list[str], Json]]:
        channel.check()
        settings = job["decoding"] | {name: job[name] for name in ("chat_template", "ignore_eos")}
        with tempfile.TemporaryDirectory(prefix="vlmdiff-") as folder:
            images = []
            for number, part in enumerate(content_parts(job["messages"], "image_url")):
                header, _, data = part["image_url"]["url"].partition(";base64,")
                path = Path(folder, f"{number}.{header.rpartition('/')[2]}")
                path.write_bytes(base64.b64decode(data))
                images.append(str(path))
            yield job["messages"], images, settings | {"processor": self.processor | job["processor"]}

    def generate(self, job: Json, channel: Channel) -> None:
        self._on_main_thread(lambda: self._generate(job, channel))

    def _loaded(self, _: Json, channel: Channel) -> None:
        from ...workers.loaded import describe_loaded  # it needs torch, which a script may do without

        config = getattr(self._model, "config", None)
        self._on_main_thread(lambda: channel.send(loaded=describe_loaded(self._model, config, {})))

    def _record(self, job: Json, channel: Channel) -> None:
        from ...workers.recorder import recording

        def call() -> None:
            with recording(self._model, channel):
                self._generate(job, channel)

        self._on_main_thread(call)

    def _generate(self, job: Json, channel: Channel) -> None:
        answer = ScriptAnswer()
        channel.send(evidence={"engine": self.info})
        with self._arguments(job, channel) as arguments:
            result = self.module.generate(*arguments)
            try:
                for piece in result if isinstance(result, Iterator) else [result]:
                    channel.check()
                    channel.send(delta=answer.add(piece))
            finally:
                if inspect.isgenerator(result):
                    result.close()
        channel.send(evidence=answer.evidence())

    def _score(self, job: Json, channel: Channel) -> None:
        options = {}
        if "precision" in inspect.signature(self.module.score).parameters:
            options["precision"] = job["precision"]
        elif job["precision"] != "float32":  # float32 figures again would look like a floor of zero
            raise Refused(
                "The script cannot measure rounding: give its score function a precision parameter."
            )

        def call() -> None:
            with self._arguments(job, channel) as arguments:
                rows = self.module.score(*arguments, list(job["token_ids"]), **options)
            channel.send(scored=scored(rows, job["token_ids"], job["candidates"]))

        self._on_main_thread(call)
