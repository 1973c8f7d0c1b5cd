"""The sentences for what the checks found, and the fixes. None quotes the conversation."""

from typing import Literal

from vlmdiff.diagnosis.conditions.subject import Outcome
from vlmdiff.runtime.backend import Capabilities
from vlmdiff.schema.checks import CheckName, Rate
from vlmdiff.schema.findings import Cause, When
from vlmdiff.schema.remedies import Remedy
from vlmdiff.sentences import Sentence, say

Restart = Literal["cured", "stays", "did_not_start", "unsure"]
"""What came of restarting the engine with a fix."""
FAULTS: dict[str, tuple[Cause, When, Sentence]] = {
    "varies": (
        "model",
        "intermittent",
        say(
            "{who} disagrees with itself: {wrong} of {answers} answers to one request are unlike its usual "
            "one."
        ),
    ),
    "under_load": (
        "model",
        "load",
        say("{who} is steady alone, and differs in {wrong} of {answers} answers under load."),
    ),
    "warm_prefix": (
        "stale_cache",
        "warm_cache",
        say("After a request with the same start, {who} answers otherwise than from a cold cache."),
    ),
    "stale_image": (
        "stale_cache",
        "warm_cache",
        say(
            "After a request with the same text and a similar image, {who} answers about that earlier image."
        ),
    ),
    "while_decoding": (
        "model",
        "decode",
        say("While it decodes, {who} gives other logprobs than when the same tokens are part of the prompt."),
    ),
    "past_a_length": (
        "model",
        "long_prompt",
        say(
            "With a long prompt, {who} decodes otherwise than it prefills. That first shows between {low:,} "
            "and {high:,} prompt tokens, and may begin earlier."
        ),
    ),
    "cuts_long_prompts": (
        "truncation",
        "long_prompt",
        say("Of a prompt of about {high:,} tokens, {who} reads only {low:,}, and gives no error."),
    ),
    "leaks_stop": ("stop_tokens", "stream", say("Only in a stream, {who} sends the start of a stop string.")),
    "stream_breaks_characters": (
        "detokenization",
        "stream",
        say("Only in a stream, {who} breaks characters of several bytes."),
    ),
    "stream_differs": (
        "detokenization",
        "stream",
        say("In a stream, {who} gives another text for the same tokens than in a whole answer."),
    ),
}
"""By the kind of fault: its cause, its condition and its sentence."""
_SWITCHES: dict[When, str] = {
    "load": say("Have the server run one request at a time."),
    "intermittent": say("Have the server run one request at a time."),
    "warm_cache": say("Turn off the server's prefix and image caches, or key them by the image's bytes."),
    "long_prompt": say(
        "Turn off the server's chunked prefill, or make its chunks as long as the longest prompt."
    ),
    "decode": say("Turn off the server's speculative decoding and any quantised KV cache."),
    "stream": say("Ask with stream=false."),
}
"""For an engine that names no switch of its own."""
_BEFORE_THE_ENGINE = say(
    "If it stays, the fault may be in a proxy or gateway: run the self-check on the engine's own address."
)
_IF_IT_STAYS: dict[str, str] = {
    **dict.fromkeys(("under_load", "warm_prefix", "stale_image"), _BEFORE_THE_ENGINE),
    "varies": say("If it stays, check each replica behind this address, and the hardware."),
    "past_a_length": say("If it stays, the fault is in the engine's positions or its sliding window."),
    "while_decoding": say("If it stays, the fault is in the engine's positions or its KV cache."),
    "leaks_stop": say("Or have the server hold back any text that could begin a stop string."),
    "stream_breaks_characters": say("Or have the server hold a token back until it completes a character."),
}
_RESTARTS: dict[Restart, Sentence] = {
    "cured": say("A restart with that switch cured it."),
    "unsure": say("A restart with that switch did not settle whether it helps."),
    "stays": say(
        "A restart with `{flags}` did not cure it, so no switch is known to help. Try another release."
    ),
    "did_not_start": say("It did not start with `{flags}`, which would turn that feature off. See its log."),
}
HOLD_BACK = (say("Have it hold back any text that could begin a stop string."),)
_LONGER_CONTEXT = say("Raise the server's context length, and turn its truncation off.")
_PASSED: dict[CheckName, Sentence] = {
    "repeats": say("{answers} repeats of one request agree."),
    "stop_strings": say("Streamed and whole answers agree, with stop strings."),
    "characters": say("Streamed and whole answers agree on characters of several bytes."),
    "shared_prefix": say("A repeat and a second turn agree with the same from a cold cache."),
    "similar_images": say("Images that look alike each get an answer of their own."),
    "decode": say("Decoding agrees with prefilling."),
    "length": say("Decoding agrees with prefilling up to {high:,} prompt tokens, the longest compared."),
    "load": say("{answers} answers under load agree with one given alone."),
}
_UNSURE = say("{wrong} of {answers} comparisons went past the limit, and the controls do not settle why.")
NO_NEAR_TIE = say(
    "The answers part where their logprobs show no near-tie, as when a server samples at temperature 0 or "
    "ends an answer early."
)


def figures(outcome: Outcome) -> dict[str, int]:
    """What the sentences take besides a name."""
    low, high = outcome.tokens or (0, 0)
    return {"wrong": outcome.wrong, "answers": outcome.answers, "low": low, "high": high}


def sentence(name: CheckName, outcome: Outcome, who: str) -> str:
    said = FAULTS[outcome.fault][2] if outcome.fault else _UNSURE if outcome.wrong else NO_NEAR_TIE
    return (_PASSED[name] if outcome.status == "passed" else said).format(who=who, **figures(outcome))


def advice(fault: str, able: Capabilities, restart: Restart | None = None) -> tuple[str | Remedy, ...]:
    """A switch that was tried and did not work is no longer advised."""
    cause, when, _ = FAULTS[fault]
    if cause == "truncation":
        return (able.fixes.get(cause, _LONGER_CONTEXT),)
    own = able.fixes.get(cause) if cause == "stale_cache" else able.switches.get(when)
    if restart and isinstance(own, Remedy):
        said = _RESTARTS[restart].format(flags=" ".join(own.add))
        return (own, said) if restart in ("cured", "unsure") else (said,)
    return own or _SWITCHES[when], _IF_IT_STAYS.get(fault, "")


def rate(outcome: Outcome) -> Rate | None:
    if outcome.fault not in ("varies", "under_load"):
        return None
    from scipy.stats import binomtest  # slow to import, and only a fault needs it

    low, high = binomtest(outcome.wrong, outcome.answers).proportion_ci()
    return Rate(wrong=outcome.wrong, answers=outcome.answers, low=low, high=high)


def evidence(outcome: Outcome) -> tuple[str, ...]:
    said = []
    if found := rate(outcome):
        said.append(
            say("The 95% interval of that rate is {low:.0%} to {high:.0%}.", low=found.low, high=found.high)
        )
    if gap := outcome.gap:
        said.append(
            say(
                "Its logprobs differ by up to {gap:.3f}, where a harmless change moves them by {spread:.3f} "
                "and the limit is {limit:.3f}.",
                gap=gap.mean,
                spread=outcome.spread,
                limit=gap.limit(outcome.spread),
            )
        )
    return tuple(said)
