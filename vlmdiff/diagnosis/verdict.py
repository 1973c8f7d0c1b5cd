"""From what was found to a verdict, and the reason for it. A reason never quotes the conversation."""

import itertools
from dataclasses import dataclass

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.case import Case, PastedText, Symptom
from vlmdiff.diagnosis.differences import model, parser
from vlmdiff.diagnosis.differences.template import prompt_counts
from vlmdiff.diagnosis.evidence import image_loading, prompts
from vlmdiff.diagnosis.explain import peers
from vlmdiff.diagnosis.replay import recorded
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.diff.divergence import divergent_token
from vlmdiff.schema.answers import same_answer
from vlmdiff.schema.findings import Verdict
from vlmdiff.schema.repeats import DistributionTest
from vlmdiff.schema.trace import EVIDENCE
from vlmdiff.sentences import Sentence, joined, say

_ADD_A_REFERENCE = say(
    "A transformers backend as the reference would replay the answer and tell noise from a fault."
)
NO_MEMORY = say(
    "The reference ran out of memory in the replay: give it more with gpus and memory_share, or use a "
    "smaller image."
)
_STATE_ROUNDED = say(
    "That floor allows for a recurrent state in 16 bits, whose rounding builds up. The engine may have a "
    "setting to keep it in float32."
)
_FAULTS = {
    "mirror": say("a mirrored image"),
    "bgr": say("a swap of red and blue"),
    "rotate:90": say("a rotated image"),
}
_SETTLED = say("The answer is short, so it was judged together with a longer one, and they are at the floor.")
_TEXT_ALONE = say(
    "A text alone cannot show more. Paste the answer to another question, or connect its server."
)
_MAY_HIDE = say("A fault that moves logprobs no more than that can hide in it.")
_MAY_BE_THE_PIXELS = say(
    "But other pixels fit its answer better, and quantisation can hide a fault in those."
)
_PASTED_TEXTS: dict[PastedText, tuple[Verdict, str]] = {
    "cut_short": (
        "mismatch",
        say(
            "This model could have begun that way, but would not stop there. The text was cut short, by a "
            "length limit, by a stop, or in copying."
        ),
    ),
    "unlikely": (
        "mismatch",
        say(
            "Sampling from this model at that temperature would give so unlikely a text less than once in "
            "10,000 answers. An input, the model or the decoding differs, or the text was edited."
        ),
    ),
    "likely": (
        "inconclusive",
        say(
            "Sampling from this model could have given it. To learn more, paste an answer that was made at "
            "temperature 0."
        ),
    ),
}
_WEIGHTS_WOULD_ADD = say(
    "With weights, the reference would replay the answer, prove causes, find what a server hides, and check "
    "the model and the decoding."
)


@dataclass(frozen=True)
class Repetition:
    """What a column's repeated answers add to its verdict."""

    sentence: str = ""
    symptoms: tuple[Symptom, ...] = ()
    test: DistributionTest | None = None
    fits: bool = False
    """The sampled answers fit the request's settings, and are enough to rule out others nearby."""
    varies: bool = False
    """The greedy answers are not all the same."""
    unsettled: bool = False


def judge(
    case: Case, symptoms: list[Symptom], obstacle: str, repetition: Repetition | None = None
) -> tuple[Verdict, str]:
    """`obstacle` says why there is no replay, or no comparison."""
    repetition = repetition or Repetition()
    verdict, reason = _with_repeats(case, *_judge(case, symptoms, obstacle), repetition)
    remarks: list[str] = []
    if (counts := prompt_counts(case)) and not symptoms:
        remarks.append(
            say(
                "It counted {count:,} prompt tokens and the reference {expected:,}.",
                count=counts[1],
                expected=counts[0],
            )
        )
        if case.replay and case.replay.by_logprobs and case.replay.unquantised.level == "noise":
            remarks.append(say("Its logprobs show no effect of that."))
        elif verdict in ("identical", "noise"):
            verdict, reason = (
                "inconclusive",
                say("The same answer. Its logprobs would show whether its prompt differs."),
            )
    if without := _answered_without(case):
        remarks.append(without)
        if verdict in ("identical", "noise"):
            verdict, reason = (
                "inconclusive",
                say("No fault was found, but the two did not get the same request."),
            )
    if verdict in ("identical", "noise") and any(s.difference.kind.startswith("parser_") for s in symptoms):
        verdict, reason = (
            "inconclusive",
            say("No fault was found in its tokens, but its parser may have changed the text."),
        )
    if verdict in ("identical", "noise") and case.unseen_faults:
        verdict, reason = "inconclusive", _would_not_show(case)
    if case.reference and recorded.is_golden(case.reference.result):
        verdict, reason = recorded.as_far_as_covered(case.replay, verdict, reason)
    if parser.all_reasoning(case):
        remarks.append(say("Its parser took all of it for reasoning, so a client gets an empty answer."))
    if case.replay and case.result.logprobs and not case.replay.by_logprobs:
        remarks.append(
            say("Its logprobs were not used, because they do not follow its answer token by token.")
        )
    if case.replay and case.replay.costs:
        remarks += _quantisation_read(case)
    if case.replay and case.replay.settled:
        remarks.append(_SETTLED)
    if case.replay and case.replay.state_rounded:
        remarks.append(_STATE_ROUNDED)
    if case.replay and case.replay.out_of_memory:
        remarks.append(NO_MEMORY)
    if case.reference and case.reference.result.inputs_only:
        remarks.append(_WEIGHTS_WOULD_ADD)
    name = model.name_it_gives(case)
    explained = any(s.status == "proven" and s.cause != "model" for s in symptoms)
    if name and verdict in ("mismatch", "inconclusive") and not explained:
        remarks.append(say("It calls its model {name}, which may be only another name.", name=name))
    return verdict, joined([reason, *remarks])


def _would_not_show(case: Case) -> str:
    first, *others = (_FAULTS[step] for step in case.unseen_faults)
    said = [say("No fault was found, but {fault} would not have shown.", fault=first)]
    said += [say("Nor would {fault}.", fault=fault) for fault in others]
    if case.replay and not case.replay.by_logprobs:
        said.append(say("Its logprobs would settle it."))
    return joined(said)


def _quantisation_read(case: Case) -> list[str]:
    """Nobody asked for this allowance, so the reason says where it came from."""
    columns = case.columns
    if any("quantised" in column.result.config for column in columns):
        return []
    read = {column.who: column.result.engine and column.result.engine.quantised for column in columns}
    sentences = [
        say("{who} is quantised ({name}).", who=who, name=found.name) for who, found in read.items() if found
    ]
    return [*sentences, say("To allow only for rounding, set quantised = false on its backend.")]


def may_be_quantisation(case: Case, symptoms: list[Symptom]) -> bool:
    """Whether nothing but quantisation is known to stand between the two columns."""
    replay = case.replay
    if not (replay and replay.bits and replay.floor) or replay.level == "fault" or replay.miscounted:
        return False
    measurable = replay.costs or not replay.by_logprobs
    return measurable and not (symptoms or prompt_counts(case) or _answered_without(case))


def _with_repeats(case: Case, verdict: Verdict, reason: str, found: Repetition) -> tuple[Verdict, str]:
    replay = case.replay
    if found.fits and verdict == "inconclusive" and replay and replay.by_logprobs and replay.level == "noise":
        verdict = "noise"
    if found.varies and verdict == "identical":
        verdict, reason = "noise", say("Its first answer is the same as the reference's.")
    if found.unsettled and verdict in ("identical", "noise"):
        verdict, reason = "inconclusive", say("No fault was found in its first answer.")
    return verdict, joined([reason, found.sentence])


def _answered_without(case: Case) -> str:
    """`n` is no part of it, since only the first answer is compared."""
    sentences = []
    for column in (case.reference, case.candidate) if case.reference else ():
        asked, support = column.decoding.extras.keys() - {"n"}, column.result.support
        if "mm_processor_kwargs" in asked and "processor" in support:
            support = {"mm_processor_kwargs": support["processor"]} | support
        lacking = sorted(name for name in asked if name in support and support[name].how == "unsupported")
        if lacking and not column.result.inputs_only:
            sentences.append(
                say("{who} answered without {lacking}.", who=column.who, lacking=joined(lacking, " and "))
            )
    return joined(sentences)


def _judge(case: Case, symptoms: list[Symptom], obstacle: str) -> tuple[Verdict, str]:
    candidate, reference, replay = case.candidate, case.reference, case.replay
    measured = _measured(replay) if replay else peers.measured(case.pairing) if case.pairing else ""
    if any(s.decisive for s in symptoms):
        if all(s.harmless for s in symptoms if s.decisive or s.cause == "image_pixels"):
            return (
                "mismatch",
                joined(
                    [say("What differs is harmless for this answer, and may not be for others."), measured]
                ),
            )
        if reference and reference.result.has_answer and same_answer(reference.result, candidate.result):
            return "mismatch", joined([say("The answer is the same, but something else differs."), measured])
        if replay and replay.costs and replay.level == "noise":
            measured = joined(
                [say("The findings name a fault that quantisation hides in this answer."), measured]
            )
        return "mismatch", measured or say("The evidence shows a fault, which the findings name.")
    if reference is None:
        return "inconclusive", obstacle
    if reference.result.inputs_only or candidate.result.inputs_only:
        return "inconclusive", _inputs_alone(case)
    if replay and replay.level == "fault":
        return _above_the_floor(case, replay, measured)
    if case.pasted_text:
        return _PASTED_TEXTS[case.pasted_text]
    if candidate.pasted and not candidate.decoding.greedy:
        return "inconclusive", obstacle or _ADD_A_REFERENCE
    if not candidate.decoding.greedy:
        if candidate.result.repeats:
            return "inconclusive", measured
        return "inconclusive", joined([say("Sampling is on. Run again greedy to settle it."), measured])
    if replay and replay.costs and any(s.cause == "image_pixels" for s in symptoms):
        return "inconclusive", joined([measured, _MAY_BE_THE_PIXELS])
    if replay and replay.level == "unsure" and replay.costs:
        return "inconclusive", joined([measured, _more_than_quantisation(replay)])
    if replay and replay.level == "unsure" and candidate.pasted:
        unlikely = say("This model would hardly choose those words, but rounding cannot be ruled out.")
        return "inconclusive", joined([unlikely, _TEXT_ALONE])
    if replay and replay.level == "unsure":
        settle = (
            say(
                "A longer answer or another image would settle it. If the engine is quantised, set "
                "quantised on its backend."
            )
            if replay.floor
            else say("No floor could be measured.")
        )
        return "inconclusive", joined([measured, say("That is between noise and a fault."), settle])
    unseen, counted = _unseen(case), prompt_counts(case)
    if counted and symptoms and not replay:
        return "inconclusive", joined(
            [say("The counts of prompt tokens differ."), obstacle or _ADD_A_REFERENCE]
        )
    if case.pairing and case.pairing.level != "noise":
        return peers.doubt(case.pairing, bool(case.bits))
    expected, actual = reference.result, candidate.result
    if (
        expected.text.strip() == actual.text.strip() if candidate.pasted else same_answer(expected, actual)
    ) and divergent_token(expected, actual) is None:
        if _own_logprobs_differ(case):
            return (
                "inconclusive",
                joined(
                    [
                        say("The same answer, but its logprobs are far off."),
                        "" if replay else _ADD_A_REFERENCE,
                    ]
                ),
            )
        if replay and replay.costs and replay.by_logprobs:
            return "noise", joined([say("The same answer."), measured, _MAY_HIDE, unseen])
        same = say(
            "The same answer." if counted else "The same answer, and no difference in anything observed."
        )
        return "identical", joined([same, unseen])
    if case.pairing and case.pairing.distance.parted:
        return "noise", joined([say("Rounding flipped a near-tie."), measured, unseen])
    if replay is None:
        return "inconclusive", joined(
            [say("No observed input differs."), unseen, obstacle or _ADD_A_REFERENCE]
        )
    if not replay.by_logprobs:
        allowance = say("quantisation" if replay.costs else "rounding")
        could = say("This model could have produced it, within {allowance}.", allowance=allowance)
        settle = _TEXT_ALONE if candidate.pasted else say("Its logprobs would settle it.")
        return "inconclusive", joined([could, settle])
    if replay.costs and _diverges_at_a_near_tie(case, replay):
        return "noise", joined([say("Quantisation changed a close choice."), measured, _MAY_HIDE, unseen])
    if not _diverges_at_a_near_tie(case, replay):
        return (
            "inconclusive",
            joined(
                [
                    measured,
                    say("But they diverge at no near-tie. Try without penalties, constraints and stops."),
                ]
            ),
        )
    return "noise", joined([say("Rounding flipped a near-tie."), measured, unseen])


def _more_than_quantisation(replay: Replay) -> str:
    if replay.miscounted:
        return say(
            "But it counts other prompt tokens, and quantisation would hide the effect of another prompt."
        )
    return say(
        "A fault can do that, and so can quantising a sensitive model. The same engine with unquantised "
        "weights would settle it."
    )


def _inputs_alone(case: Case) -> str:
    same_pixels = case.has_images and case.once(image_loading.pixels_differ) is False
    agreeing = {
        "prompt": case.both_saw("prompt") and not case.once(prompts.compare).text,
        "prompt_token_ids": case.once(prompts.compare).ids == [],
    } | ({"pixels": same_pixels and not case.has_videos} if case.has_images or case.has_videos else {})
    same, unseen = (
        [EVIDENCE[piece] for piece in agreeing if agreeing[piece] == seen] for seen in (True, False)
    )
    if not (agreeing["prompt_token_ids"] or prompt_counts(case)) and case.result.prompt_token_count:
        same.append(say("count of prompt tokens"))
    said = [say("Only the inputs were compared.")]
    said += [say("The same: {pieces}.", pieces=joined(same, ", "))] * bool(same)
    said += [say("Not compared: {pieces}.", pieces=joined(unseen, ", "))] * bool(unseen)
    return joined(said)


def _drift(replay: Replay) -> Sentence:
    if replay.costs:
        values = {"drift": replay.drift, "floors": replay.floors, "bits": replay.bits}
        return say(
            "Its logprobs drift by {drift:.2g}, which is {floors:,.1f} times what is usual at {bits} bits."
            if replay.floors >= 1
            else "Its logprobs drift by {drift:.2g}, which is within what is usual at {bits} bits.",
            **values,
        )
    if not replay.floor:
        return say("Its logprobs drift by {drift:.2g}.", drift=replay.drift)
    if replay.bits or replay.floors < 1:
        return say(
            "Its logprobs drift by {drift:.2g}, which is no more than rounding gives.", drift=replay.drift
        )
    floors = f"{replay.floors:,.{int(replay.floors < 20)}f}"
    return say(
        "Its logprobs drift by {drift:.2g}, which is {floors} times what rounding alone gives.",
        drift=replay.drift,
        floors=floors,
    )


def _measured(replay: Replay) -> str:
    if not replay.by_logprobs:
        return ""
    count = len(replay.outliers)
    outliers = say(
        "One token is further off than {allowance} allows."
        if count == 1
        else "{count:,} tokens are further off than {allowance} allows.",
        count=count,
        allowance=say("quantisation" if replay.bits else "rounding"),
    )
    return joined([_drift(replay), outliers if count else ""])


def _above_the_floor(case: Case, replay: Replay, measured: str) -> tuple[Verdict, str]:
    candidate = case.candidate
    if not replay.by_logprobs:
        cannot = say(
            "Greedy decoding of this request cannot give it: one token is {drift:.2g} below the likeliest "
            "in logprob.",
            drift=replay.drift,
        )
        why = say(
            "An input, the model or the decoding differs, or the text was edited."
            if candidate.pasted
            else "An input, the model or the decoding differs."
        )
        return "mismatch", joined([cannot, why])
    if not candidate.logprobs_are_raw:
        return "inconclusive", joined(
            [measured, say("But it may take logprobs after sampling. Try plain greedy.")]
        )
    return "mismatch", measured


def _unseen(case: Case) -> str:
    pieces = [piece for piece in EVIDENCE if piece != "pixels" and not case.both_saw(piece)]
    hidden = case.has_videos or (case.has_images and case.once(image_loading.pixels_differ) is None)
    pieces += ["pixels"] if hidden else []
    listed = joined((EVIDENCE[piece] for piece in pieces), ", ")
    return listed and say("Not observed: {pieces}.", pieces=listed)


def _own_logprobs_differ(case: Case) -> bool:
    """With no replay there is no floor, but no rounding moves logprobs this far."""
    if (case.replay and case.replay.by_logprobs) or case.pairing or case.reference is None:
        return False
    pairs = zip(case.reference.result.logprobs or (), case.result.logprobs or (), strict=False)
    tops = ((dict(reference.top), candidate.top) for reference, candidate in itertools.islice(pairs, 64))
    gaps = [
        abs(value - reference[token])
        for reference, candidate in tops
        for token, value in candidate
        if token in reference
    ]
    return bool(gaps) and sum(gaps) / len(gaps) > thresholds.FAR_OFF_WITH_NO_FLOOR


def _diverges_at_a_near_tie(case: Case, replay: Replay) -> bool:
    assert case.reference is not None
    reference, candidate = case.reference.result, case.result
    at = divergent_token(reference, candidate)
    if at is None or at >= len(replay.scored) or at >= len(reference.token_ids or ()):
        return False
    scored = replay.scored[at]
    rival = (dict(scored.step.top) | scored.candidates).get((reference.token_ids or ())[at])
    floor = max(replay.floor or 0, *(replay.rounding or ())[at : at + 1], 0)
    reach = (1 if replay.costs else 2) * thresholds.MARGIN * thresholds.NOISE * floor
    return rival is not None and abs(rival - scored.step.logprob) <= reach
