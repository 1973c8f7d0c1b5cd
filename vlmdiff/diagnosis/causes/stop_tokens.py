"""The answer did not end where it should have."""

from collections.abc import Iterator

from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.differences import sampler
from vlmdiff.diagnosis.differences.prompts import piece
from vlmdiff.diagnosis.replay.drift import margins
from vlmdiff.schema.run import Result
from vlmdiff.transforms.overrides import Overrides

ADVICE = "Send stop_token_ids={value}, or add it to eos_token_id in generation_config.json."
_NO_STRAY_STOPS = "Remove the stop token or stop string that the server or its wrapper adds."


def observe(case: Case) -> Iterator[Symptom]:
    if symptom := _ran_on(case) or _not_let_end(case) or _passed_a_string(case) or _ended_early(case):
        yield symptom
    elif {"stop", "stop_token_ids"} & case.candidate.departures.keys():
        summary = f"{case.who} was set to stop at other tokens or strings than those asked for."
        fix = case.candidate.fix("stop_tokens", ADVICE, list(case.candidate.decoding.stop_token_ids))
        yield Symptom(case.finding("stop_tokens", summary, fix))


def _ran_on(case: Case) -> Symptom | None:
    candidate, result, ends = case.candidate, case.result, sampler.end_ids(case)
    tokens = result.token_ids or ()
    at = next((at for at, token in enumerate(tokens[:-1]) if token in ends), None)
    if at is not None:
        end, where = tokens[at], f"at position {at + 1}, and gave {len(tokens) - at - 1:,} more"
    elif spelled := _end_in_text(case):
        end, where = spelled, "in its answer"
    else:
        return None
    name = candidate.vocabulary.piece(end) if candidate.vocabulary else piece(case, end)
    named = f"{name} (ID {end})" if end not in candidate.decoding.stop_token_ids else f"with ID {end}"
    finding = case.finding(
        "stop_tokens",
        f"{case.who} ran past the end token {named} {where}.",
        candidate.fix("stop_tokens", ADVICE, [end]),
        repair=Overrides(stop_token_ids=(end,)),
    )

    def cured(after: Result) -> bool:
        return (
            after.finish_reason == "stop"
            and result.text.startswith(after.text)
            and (end not in (after.token_ids or ())[:-1])
        )

    return Symptom(finding, imitation=Overrides(ignore_eos=True), cured=cured)


def _end_in_text(case: Case) -> int | None:
    """For an answer with no IDs: an end token spelled out, or the replay's wish to end."""
    candidate, replay = case.candidate, case.replay
    if candidate.result.token_ids or candidate.vocabulary is None:
        return None
    typed = "".join(message.text for message in candidate.conversation.messages)
    for end in sorted(candidate.vocabulary.end_ids):
        name = candidate.vocabulary.piece(end)
        if name not in typed and candidate.result.text.partition(name)[2].strip():
            return end
    expected = case.reference and case.reference.result
    if (
        replay
        and expected
        and replay.level == "fault"
        and candidate.result.text.strip().startswith(expected.text.strip())
    ):
        wanted = (
            one.step.top[0][0]
            for one, gap in zip(replay.scored, margins(replay.scored), strict=True)
            if gap > 1
        )
        first = next(wanted, None)
        return first if first in candidate.vocabulary.end_ids else None
    return None


def _not_let_end(case: Case) -> Symptom | None:
    if (choice := sampler.held_back_end(case)) is None:
        return None
    summary = (
        f"{case.who} was kept from ending: at position {choice.at + 1} its likeliest token was the end token "
        f"(ID {choice.passed_over}), and it chose another."
    )
    return Symptom(case.finding("stop_tokens", summary, "Turn off ignore_eos and any minimum length."))


def _passed_a_string(case: Case) -> Symptom | None:
    candidate = case.candidate
    passed = [stop for stop in candidate.decoding.stop if candidate.result.text.partition(stop)[2]]
    if not passed:
        return None
    fix = "Cut the answer at the stop string yourself, or send a stop token ID in its place."
    summary = f"{case.who} ran past a stop string that was asked for."
    return Symptom(case.finding("stop_tokens", summary, fix, f"The string: {passed[0]!r}"))


def _ended_early(case: Case) -> Symptom | None:
    candidate, result, ends = case.candidate, case.result, sampler.end_ids(case)
    tokens, expected = result.token_ids or (), case.reference and case.reference.result
    if result.finish_reason != "stop" or not tokens or tokens[-1] in ends or candidate.decoding.constrained:
        return None
    # A special token may be an end token that none of the model's files lists.
    if tokens[-1] in result.special_ids and not (expected and tokens[-1] in (expected.token_ids or ())[:-1]):
        return None
    reason = result.stop_reason
    if candidate.decoding.stop and (reason is None or reason in candidate.decoding.stop):
        return None
    # Some servers leave the end token out, so then the next token must be known to be no end.
    goes_on = (
        expected
        and (expected.token_ids or ())[: len(tokens)] == tokens
        and _clearly_goes_on(case, len(tokens))
    )
    if reason is None and not goes_on:
        return None
    by_token = reason is None or isinstance(reason, int)
    imitation = Overrides(stop_token_ids=tokens[-1:]) if by_token else Overrides(decoding={"stop": [reason]})
    summary = f"{case.who} stopped after {len(tokens):,} tokens, at a stop that was not asked for."
    evidence = f"It stopped at {piece(case, tokens[-1]) if by_token else reason!r}."
    return Symptom(case.finding("stop_tokens", summary, _NO_STRAY_STOPS, evidence), imitation=imitation)


def _clearly_goes_on(case: Case, at: int) -> bool:
    steps = (case.reference.result.logprobs or ()) if case.reference else ()
    if at >= len(steps) or not (
        case.replay and case.replay.level == "noise" and case.candidate.decoding.greedy
    ):
        return False
    top, ends = steps[at].top, sampler.end_ids(case)
    return top[0][1] - max((value for token, value in top if token in ends), default=top[-1][1]) > 2
