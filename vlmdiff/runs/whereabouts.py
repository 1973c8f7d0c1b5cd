"""Keeping a server's addresses, folders and commands from people outside its team."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import PureWindowsPath
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel

from vlmdiff.redaction import HIDDEN
from vlmdiff.schema.findings import Drift, Experiment, Finding
from vlmdiff.schema.repeats import Repeats
from vlmdiff.schema.run import Result, Run
from vlmdiff.sentences import edited

_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.:@-]+")
_REST = r"""[^\s"'`<>\\]*[^\s"'`<>\\.,:;)\]}]"""
_PLACE = re.compile(
    rf"""
      \b[a-z][a-z0-9+]{{1,20}}://{_REST}                                # a URL
    | (?<![\w.])\d{{1,3}}(\.\d{{1,3}}){{3}}(:\d+)?(?!\.?\w)             # IPv4
    | \[[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*\](:\d+)?                        # IPv6
    | (?<![\w.-])(localhost|[a-z]+[\d.-][a-z\d.-]*):\d{{2,5}}\b         # a host and its port
    | (?<![\w.-])[a-z\d.-]+\.(internal|local|lan|corp|svc)\b(?!\.\w)    # a name on a private network
    | (?<![\w/<.)\]|-])(~|\.\.?)?/(?!v1/|api/)[\w.@+-]+/{_REST}         # a path that is not a route
    | \b[a-z]:\\[^\s"'`<>]*\w                                           # a path on Windows
    """,
    re.IGNORECASE | re.VERBOSE,
)
_SHOWN_CONFIG = {"engine", "model", "revision", "dtype", "processor", "overrides", "attention", "version"}
_SHOWN_CONFIG |= {"trust_remote_code", "weights", "quantised"}
_UNCHANGED: dict[type, set[str]] = {
    Run: {"request", "origin", "reference", "versions"},
    Result: {"backend", "text", "reasoning", "generated", "other_answers", "tool_calls", "prompt", "pieces"}
    | {"token_ids", "logprobs", "prompt_token_ids", "raw_response"},
    Finding: {"backend", "repair", "repair_columns"},
    Experiment: {"backend", "text"},
    Repeats: {"samples"},
    Drift: {"by_token"},
}
"""What the person and the models wrote, and the columns' names. Any other text is searched."""


def is_folder(model: str) -> bool:
    """Whether a model's name is a path, whose parents name people and projects."""
    return bool(re.search(r"[/\\]\w", model)) and not _HUB_NAME.fullmatch(model)


class Whereabouts:
    """Hides the places that these backends' configs name, and whatever else has the form of a place."""

    def __init__(self, configs: Iterable[Mapping[str, Any]] = (), models: Iterable[str] = ()) -> None:
        configs = list(configs)
        named = {*models, *(config.get(key) or "" for config in configs for key in ("model", "served_name"))}
        known = {place: HIDDEN for config in configs for place in _places_in(config)}
        last_names: list[str] = []
        for folder in sorted(filter(is_folder, named)):  # Two models must not come to have one name.
            last_names.append(name := PureWindowsPath(folder).name)
            known[folder] = name if last_names.count(name) == 1 else f"{name} ({last_names.count(name)})"
        self._known = known | {json.dumps(place)[1:-1]: shown for place, shown in known.items()}

    def without_known(self, text: str) -> str:
        for place in sorted(self._known, key=len, reverse=True):
            text = text.replace(place, self._known[place])
        return text

    def hide(self, text: str, spared: Callable[[], str] = str) -> str:
        """A place that is no backend's stays if it is in the text that `spared` gives."""

        def shown(found: re.Match[str]) -> str:
            return found[0] if found[0] in spared() else HIDDEN

        return edited(text, lambda words: _PLACE.sub(shown, self.without_known(words)))


def _places_in(config: Mapping[str, Any]) -> list[str]:
    url = urlsplit(config.get("url") or "")
    command = " ".join(config.get("command") or ())
    places = (url.geturl(), url.netloc, url.hostname, config.get("script"), config.get("python"), command)
    # A host or a program that is one plain word, such as `vllm`, is in other sentences too.
    return [place for place in places if place and not place.isalpha()]


def whereabouts_of(run: Run) -> Whereabouts:
    engines = [result.engine for result in run.results if result.engine]
    models = [name for engine in engines for name in (engine.model or "", *engine.libraries.values())]
    models += [str((result.raw_request or {}).get("model", "")) for result in run.results]
    return Whereabouts((result.config for result in run.results), models)


def without_whereabouts(run: Run) -> Run:
    """The run as a visitor is shown it. A model's folder keeps its last name."""
    places = whereabouts_of(run)

    @cache
    def written() -> str:
        said = (text for one in run.results for text in (one.whole_text, one.said, one.prompt or ""))
        return "\n".join([run.request.model_dump_json(), *said, *(one.text or "" for one in run.experiments)])

    def narrowed(result: Result) -> Result:
        config = {key: value for key, value in result.config.items() if key in _SHOWN_CONFIG}
        response = result.raw_response and places.without_known(result.raw_response)
        return result.replace(config=config, raw_response=response)

    def searched(value: Any) -> Any:
        match value:
            case str():
                return value if value in names else places.hide(value, written)
            case tuple() | list():
                return type(value)(map(searched, value))
            case dict():  # A request's messages are the person's own.
                return {key: item if key == "messages" else searched(item) for key, item in value.items()}
            case BaseModel():
                unchanged = _UNCHANGED.get(type(value), ())
                return value.model_copy(update={k: searched(v) for k, v in value if k not in unchanged})
        return value

    names = {result.backend for result in run.results}
    shown: Run = searched(run.replace(results=tuple(map(narrowed, run.results))))
    return shown
