"""What to tell the user about an exchange: the fields that were dropped, and why it failed."""

import json
from collections.abc import Mapping, Sequence

from backends.chat.models import ServedModel, names
from backends.chat.refusals import Fallback, Fields, ServerError
from backends.endpoint import CHECK_SERVER
from backends.failures import known_cause
from vlmdiff.errors import EngineError, RefusedError
from vlmdiff.inputs.decoding import Support
from vlmdiff.redaction import without_secrets
from vlmdiff.sentences import joined, say
from vlmdiff.sentences import listed as listed_words

_SETTINGS_IN = {
    "response_format": ("json_mode", "json_schema"),
    "mm_processor_kwargs": ("processor", "mm_processor_kwargs"),
    "tools": ("tools", "tool_choice"),
    "max_completion_tokens": ("max_tokens",),
}


def support_after(declared: Mapping[str, Support], fallbacks: Sequence[Fallback]) -> dict[str, Support]:
    refused = {
        name: _refused(name, fallback.why)
        for fallback in fallbacks
        if fallback.instead is None
        for name in _SETTINGS_IN.get(fallback.field, (fallback.field,))
    }
    return {name: refused.get(name, support) for name, support in declared.items()}


def _refused(setting: str, why: str) -> Support:
    if setting == "max_tokens":
        return Support(
            how="different", note=say("Left out, so the server's own limit holds. It said: {why}", why=why)
        )
    return Support(how="unsupported", note=say("Left out, because the server refused it: {why}", why=why))


def left_out(fallbacks: Sequence[Fallback], options: Fields, settings: Mapping[str, Support]) -> list[str]:
    """Notes on the dropped fields that are no setting, since a setting's own note tells of it."""
    dropped = [made for made in fallbacks if made.instead is None]
    notes: list[str] = [
        say(
            "The server refused the option {field}, which was left out: {why}", field=made.field, why=made.why
        )
        for made in dropped
        if made.field in options
    ]
    if others := [made for made in dropped if made.field not in (*options, *settings, *_SETTINGS_IN)]:
        fields = listed_words([made.field for made in others])
        notes.append(
            say(
                "The request was sent again without {fields}. The reason: {why}",
                fields=fields,
                why=others[-1].why,
            )
        )
    return notes


def refused_evidence(fallbacks: Sequence[Fallback], advice: Mapping[str, str]) -> dict[str, str]:
    why = next((made.why for made in fallbacks if made.field == "logprobs" and not made.instead), None)
    return {"logprobs": joined([advice.get("logprobs"), say("It said: {why}", why=why)])} if why else {}


def loggable(fields: Fields, options: Fields) -> Fields:
    """The config's own options can hold keys and TOML dates. The user's settings stay as they are."""
    own = {name: value for name, value in options.items() if name in fields and fields[name] is value}
    hidden: Fields = without_secrets(json.loads(json.dumps(own, default=str)))
    return fields | hidden


def unreachable(url: str, error: Exception) -> EngineError:
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return EngineError(
            say("The certificate of {url} is not trusted. Name your CA's file in SSL_CERT_FILE.", url=url)
        )
    return EngineError(joined([say("Cannot connect to {url}.", url=url), CHECK_SERVER]))


def relayed_failure(error: ServerError) -> EngineError:
    return EngineError(
        say(
            "The server failed in its stream, and the app was told: {said}."
            if error.status == 200
            else "The server failed with HTTP {status}, and the app was told: {said}.",
            status=error.status,
            said=error.message.rstrip("."),
        )
    )


def failure(error: ServerError, key_variable: str | None, listed: list[ServedModel]) -> EngineError:
    said = error.message.rstrip(".")
    text: str
    match error.status:
        case 401 if key_variable:
            text = say(
                "The server refused the key in {key_variable}. Check it, and restart vlmdiff.",
                key_variable=key_variable,
            )
        case 401:
            text = say("The server wants a key. Name the variable that holds it in api_key_env.")
        case 403:
            text = say(
                "The server forbids the request ({said}). Check api_key_env and what its key may do.",
                said=said,
            )
        case 301 | 302 | 307 | 308:
            text = say("The server redirects elsewhere. Put the final address in url; it may need https.")
        case 404:
            text = say("The server answered 404 ({said}). Check url and served_name.", said=said)
            text = joined([text, say("It has: {names}.", names=names(listed)) if listed else ""])
        case 413:
            text = say("The request is too large for the server or its proxy. Use smaller images.")
        case 429 if error.is_out_of_credit:
            text = say("The server refused the request: {said}.", said=said)
        case 429:
            text = say(
                "The server keeps answering 429 ({said}). Wait, or lower this backend's concurrency.",
                said=said,
            )
        case _ if error.is_refusal:
            text = say("The server refused the request: {said}.", said=said)
        case status:
            text = known_cause(said) or say(
                "The server failed: {said}. Read its log."
                if status == 200
                else "The server failed with HTTP {status}: {said}. Read its log.",
                status=status,
                said=said,
            )
    return (RefusedError if error.status in (400, 413, 422) else EngineError)(text)
