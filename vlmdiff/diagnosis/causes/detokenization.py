"""The right tokens, turned into the wrong text."""

from collections.abc import Iterator

from vlmdiff.diagnosis.case import Case, ColumnEvidence, Symptom
from vlmdiff.diagnosis.differences import prompts, sampler
from vlmdiff.diagnosis.replay.drift import usable_steps
from vlmdiff.diff.alignment import special_texts
from vlmdiff.transforms.overrides import Overrides

ADVICE = "Send {value}, or decode the output IDs yourself, all at once."


def observe(case: Case) -> Iterator[Symptom]:
    candidate, result, skip = (
        case.candidate,
        case.result,
        case.candidate.decoding.skip_special_tokens,
    )
    expected, wanted, ends = (
        case.reference and case.reference.result,
        decoded(case, candidate, skip),
        sampler.end_ids(case),
    )
    same_ids = (
        expected and result.token_ids and expected.token_ids == result.token_ids and not result.reasoning
    )
    against = None
    if wanted is not None and not _alike(wanted, result.text, candidate):
        against = ("the tokenizer", wanted)
    elif (
        expected
        and same_ids
        and case.reference
        and expected.text != result.text
        and not candidate.decoding.stop
    ):
        actual = decoded(case, case.reference, skip)
        if actual is None or _alike(
            actual, expected.text, case.reference
        ):  # else the reference has the finding
            against = (case.reference.who, expected.text)
    if against and not _cut_at_a_stop(candidate, against[1]):
        yield _wrong_text(case, *against)
    elif "skip_special_tokens" in candidate.departures:
        summary = f"{case.who} decoded with skip_special_tokens={not skip}, not as asked."
        yield Symptom(
            case.finding(
                "detokenization",
                summary,
                candidate.fix("detokenization", ADVICE, f"skip_special_tokens={skip}"),
            )
        )
    elif (
        skip
        and candidate.name == case.run.reference
        and (hidden := set(result.token_ids or ()) & set(result.special_ids) - ends)
    ):
        finding = case.finding(
            "detokenization",
            "skip_special_tokens removes tokens from this answer's text, such as a box's markers.",
            candidate.fix("detokenization", ADVICE, "skip_special_tokens=False"),
            "Removed: " + " ".join(prompts.piece(case, token) for token in sorted(hidden)[:8]),
            status="suspected",
            repair=Overrides(decoding={"skip_special_tokens": False}),
            columns=case.everyone,
        )
        yield Symptom(finding, decisive=False)


def decoded(case: Case, candidate: ColumnEvidence, skip: bool) -> str | None:
    """What the IDs spell, where they are known to be the whole answer."""
    result = candidate.result
    tokens = result.token_ids or ()
    whole = result.seen("token_ids") or (
        tokens and result.completion_token_count and len(usable_steps(result)) == len(tokens)
    )
    if not (tokens and whole and candidate.vocabulary) or result.reasoning:
        return None
    ended = result.finish_reason == "stop" and (
        tokens[-1] in sampler.end_ids(case) or tokens[-1] == result.stop_reason
    )
    return candidate.vocabulary.decode(tokens[:-1] if ended else tokens, skip)


def _alike(wanted: str, text: str, candidate: ColumnEvidence) -> bool:
    """Decoders differ in a leading space, in showing the last token, and in half a character at the end."""
    last = candidate.result.pieces.get((candidate.result.token_ids or (-1,))[-1], "")
    forms = (text, text.removesuffix(last)) if candidate.result.finish_reason == "stop" else (text,)
    return any(form.rstrip("\ufffd").strip() == wanted.rstrip("\ufffd").strip() for form in forms)


def _cut_at_a_stop(candidate: ColumnEvidence, wanted: str) -> bool:
    """A stop string, asked for or not, is cut from the text and stays in the IDs."""
    result = candidate.result
    last = result.pieces.get((result.token_ids or (-1,))[-1], "")
    cut = wanted.strip().startswith(result.text.strip()) and len(wanted) > len(result.text)
    stops = candidate.decoding.stop or isinstance(result.stop_reason, str) or (last and wanted.endswith(last))
    return bool(cut and stops and result.finish_reason == "stop")


def _wrong_text(case: Case, other: str, wanted: str) -> Symptom:
    candidate, text, skip = (
        case.candidate,
        case.result.text,
        case.candidate.decoding.skip_special_tokens,
    )
    opposite, imitation = decoded(case, candidate, not skip), None
    if opposite is not None and _alike(opposite, text, candidate) and not _alike(wanted, text, candidate):
        action = "left special tokens in its text" if skip else "stripped special tokens from its text"
        imitation = Overrides(decoding={"skip_special_tokens": not skip})
    elif text.strip() == wanted.strip():
        action = f"gave the same tokens as {other}, and other whitespace at the ends of the text"
    elif text.count("\ufffd") > wanted.count("\ufffd"):
        action = "broke characters that span several tokens"
    else:
        action = f"turned its tokens into other text than {other} does"
    changes = prompts.text_changes(wanted, text, special_texts(candidate.result))
    fix = candidate.fix("detokenization", ADVICE, f"skip_special_tokens={skip}")
    evidence = (change.described(other, candidate.who) for change in changes[:3])
    return Symptom(
        case.finding("detokenization", f"{case.who} {action}.", fix, *evidence), imitation=imitation
    )
