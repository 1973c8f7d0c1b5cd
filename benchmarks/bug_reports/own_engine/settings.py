"""A request's settings, as the engine reads them."""

from dataclasses import dataclass, field, fields

from benchmarks.bug_reports.own_engine.toy import Json


@dataclass(frozen=True)
class Settings:
    temperature: float = 0
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0
    repetition_penalty: float = 1
    presence_penalty: float = 0
    frequency_penalty: float = 0
    seed: int = 0
    max_tokens: int = 256
    stop: list[str] = field(default_factory=list)
    stop_token_ids: list[int] = field(default_factory=list)
    skip_special_tokens: bool = True
    ignore_eos: bool = False
    json_schema: Json | None = None
    chat_template: str | None = None
    processor: Json = field(default_factory=dict)


def read_settings(body: Json) -> Settings:
    given = {f.name: body[f.name] for f in fields(Settings) if body.get(f.name) is not None}
    form = body.get("response_format") or {}
    if form.get("type") == "json_schema":
        given["json_schema"] = form["json_schema"]["schema"]
    elif form.get("type") == "json_object" or body.get("json_mode"):
        given.setdefault("json_schema", {"type": "object"})
    return Settings(**given)
