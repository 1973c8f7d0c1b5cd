"""The right tokens, turned into the wrong text."""

from collections.abc import Iterator
from functools import partial

from vlmdiff.diagnosis.case import Case, ColumnEvidence, Symptom
from vlmdiff.diagnosis.evidence import prompts, sampler
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diagnosis.replay.drift import usable_steps
from vlmdiff.diff.alignment import special_texts
from vlmdiff.transforms.overrides import Overrides

_BROKEN = "\ufffd"


def observe(case: Case) -> Iterator[Symptom]:
    candidate, result, skip = case.candidate, case.result, case.candidate.decoding.skip_special_tokens
    wanted = _wanted(case)
    hidden = set(result.token_ids or ()) & set(result.special_ids) - sampler.end_ids(case)
    if wanted is not None and not _cut_at_a_stop(candidate, wanted):
        yield _wrong_text(case, wanted)
    elif _only_keeps_specials(case):
        yield Symptom(difference("kept_specials"))
    elif "skip_special_tokens" in candidate.departures and not kept_for_a_parser(case):
        yield Symptom(difference("other_skip", "", None, skip, not skip))
    elif skip and hidden and candidate.name == case.run.reference:
        removed = [prompts.piece(case, token) for token in sorted(hidden)[:8]]
        yield Symptom(
            difference("hidden_specials"),
            (difference("removed_tokens", reference=removed),),
            "suspected",
            decisive=False,
            repair=Overrides(decoding={"skip_special_tokens": False}),
            repair_scope="everyone",
        )


def kept_for_a_parser(case: Case) -> bool:
    """A server with a parser decodes special tokens too, whatever it is sent, for the parser to read."""
    sent = (case.result.raw_request or {}).get("skip_special_tokens")
    return sent is True and case.candidate.departures.get("skip_special_tokens") is False


def _only_keeps_specials(case: Case) -> bool:
    """For an answer with no tokens: its text is the reference's, with the special tokens left in."""
    candidate, reference = case.candidate, case.reference
    if (
        candidate.pasted
        or case.result.token_ids
        or not (reference and candidate.decoding.skip_special_tokens)
    ):
        return False
    text, spelled = case.result.text, partial(decoded, case, reference)
    return reference.result.text == spelled(skip=True) != text == spelled(skip=False)


def _wanted(case: Case) -> str | None:
    """The text that the candidate should have given for its tokens, if it gave another."""
    candidate, result, reference = case.candidate, case.result, case.reference
    skip = candidate.decoding.skip_special_tokens
    spelled = decoded(case, candidate, skip)
    if spelled is not None and not _alike(spelled, candidate):
        return spelled
    if spelled is not None and _BROKEN in spelled:
        return None
    if not (reference and result.token_ids and reference.result.token_ids == result.token_ids):
        return None
    if reference.result.parsed or (candidate.decoding.stop_token_ids and candidate.lacks("stop_token_ids")):
        return None
    if reference.result.text == result.text or result.parsed or candidate.decoding.stop:
        return None
    spelled = decoded(case, reference, skip)
    return reference.result.text if spelled is None or _alike(spelled, reference) else None


def decoded(case: Case, column: ColumnEvidence, skip: bool) -> str | None:
    """What the IDs spell, where they are known to be the whole answer."""
    result, tokens = column.result, column.result.token_ids or ()
    counted = result.completion_token_count and len(usable_steps(result)) == len(tokens)
    if not (tokens and (result.seen("token_ids") or counted) and column.vocabulary) or result.parsed:
        return None
    ended = result.finish_reason == "stop" and tokens[-1] in {*sampler.end_ids(case), result.stop_reason}
    return column.vocabulary.decode(tokens[:-1] if ended else tokens, skip)


def _last_piece(column: ColumnEvidence) -> str:
    return column.result.pieces.get((column.result.token_ids or (-1,))[-1], "")


def _alike(wanted: str, column: ColumnEvidence) -> bool:
    """Decoders differ in a leading space, in showing the last token, and in half a character at the end."""
    text, stopped = column.result.text, column.result.finish_reason == "stop"
    forms = (text, text.removesuffix(_last_piece(column))) if stopped else (text,)
    return any(_fits(form.rstrip(_BROKEN).strip(), wanted.strip()) for form in forms)


def _fits(text: str, wanted: str) -> bool:
    """Where the IDs hold broken bytes, one decoder spoils the characters beside them and another does not."""
    if _BROKEN not in wanted:
        return text == wanted
    first, *between, last = (part.strip() for part in wanted.split(_BROKEN))
    if not text.startswith(first) or len(text) > len(wanted):
        return False
    at = len(first)
    for part in between:
        if (at := text.find(part, at)) < 0:
            return False
        at += len(part)
    return text[at:].endswith(last)


def _cut_at_a_stop(column: ColumnEvidence, wanted: str) -> bool:
    """A stop string, asked for or not, is cut from the text and stays in the IDs."""
    result, last = column.result, _last_piece(column)
    cut = wanted.strip().startswith(result.text.strip()) and len(wanted) > len(result.text)
    stops = column.decoding.stop or isinstance(result.stop_reason, str) or (last and wanted.endswith(last))
    return bool(cut and stops and result.finish_reason == "stop")


def _wrong_text(case: Case, wanted: str) -> Symptom:
    candidate, text, skip = case.candidate, case.result.text, case.candidate.decoding.skip_special_tokens
    opposite, kind = decoded(case, candidate, not skip), "other_text"
    if opposite is not None and _alike(opposite, candidate) and not _alike(wanted, candidate):
        kind = "kept_specials" if skip else "stripped_specials"
    elif text.strip() == wanted.strip():
        kind = "edge_whitespace"
    elif text.count(_BROKEN) > wanted.count(_BROKEN):
        kind = "broken_characters"
    changes = prompts.text_changes(wanted, text, special_texts(case.result))
    return Symptom(difference(kind), tuple(change.difference.replace(stage="text") for change in changes[:3]))
