"""Repeats of a sampled request: could the answers have come from the reference's distribution?"""

import asyncio
from collections import Counter
from typing import get_args

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.differences.decoding import GREEDY
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diagnosis.repeats import texts
from vlmdiff.diagnosis.repeats.bets import too_often
from vlmdiff.diagnosis.repeats.replays import Replayed, replayed
from vlmdiff.diagnosis.verdict import Repetition
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.schema.findings import Cause
from vlmdiff.schema.repeats import DistributionTest, Repeats
from vlmdiff.sentences import joined, say

_TEMPERATURES = (1.5, 2, 4)
"""The factors that are tried on each side. Answers are noise only if they rule out the first."""
_GREEDY_SAYS_MORE = say("A greedy run would say more.")
_CAUSES: tuple[Cause, ...] = get_args(Cause)
_EXPLAIN_IT: tuple[Cause, ...] = (*_CAUSES[: _CAUSES.index("sampling")], "decoding")


async def examine(harness: Harness, repeats: Repeats, texts_are_whole: bool, replays: bool) -> Repetition:
    case = harness.case
    gave = say(
        "It gave {distinct} different answers in {answers}.",
        distinct=repeats.distinct,
        answers=repeats.answers,
    )
    if repeats.distinct == 1:
        gave = say("It gave the same answer under all {answers} seeds.", answers=repeats.answers)
    if case.reference is None:
        return Repetition(gave)
    if replays and (found := await replayed(harness, repeats.samples, texts_are_whole)):
        return await asyncio.to_thread(_by_chances, case, repeats, found, gave)
    own = case.reference.result.repeats
    if own and own.answers > 1:
        return await asyncio.to_thread(_by_answers, case, repeats, own, gave, texts_are_whole)
    return Repetition(gave)


def _by_chances(case: Case, repeats: Repeats, found: Replayed, gave: str) -> Repetition:
    decoding = case.candidate.decoding
    draws = found.draws(decoding)
    assert draws is not None
    bets, (commonest, count) = draws.against_any_fault(), Counter(found.answers).most_common(1)[0]
    alone = found.draws(decoding, [commonest])
    again = too_often(count, repeats.answers, alone.most_chance()) if alone else 1.0
    p_value = min(1.0, bets.p_value / (1 - thresholds.OF_REPETITION), again / thresholds.OF_REPETITION)
    test = DistributionTest(
        method="text" if found.by_text else "tokens",
        p_value=p_value,
        rejected=p_value <= thresholds.FALSE_ALARMS,
    )
    if test.rejected:
        unlikely = bool(alone and alone.drawn.any())  # the likeliest answer recurs at a low temperature
        repeated = again / thresholds.OF_REPETITION <= thresholds.FALSE_ALARMS and unlikely
        return _rejected(case, repeats, test, gave, "repeated" if repeated else bets.way)
    below, above = (
        _ruled_out(found, decoding, [factor**side for factor in _TEMPERATURES]) for side in (-1, 1)
    )
    test = test.replace(rules_out_below=below, rules_out_above=above)
    nearest = tuple(decoding.temperature * _TEMPERATURES[0] ** side for side in (-1, 1))
    limits = [
        below and say("{value:.2g} or less", value=below),
        above and say("{value:.2g} or more", value=above),
    ]
    said = [gave, say("That could have come from the reference's distribution ({test}).", test=_p(test))]
    if below or above:
        said.append(
            say(
                "The answers rule out a temperature of {limits}.",
                limits=joined((one for one in limits if one), ", and "),
            )
        )
    else:
        said.append(say("The answers rule out no other temperature."))
    if below is None and above:
        said.append(say("They are too few or too alike to rule out a lower one."))
    if fits := (below, above) == nearest:
        said.append(say("A setting that moves little probability, such as a wide top-k, would not show."))
    elif not found.by_text:
        said.append(say("More samples, or a more open question, would narrow that."))
    if found.by_text:
        said.append(_GREEDY_SAYS_MORE)
    return Repetition(joined(said), test=test, fits=fits and not found.by_text)


def _ruled_out(found: Replayed, decoding: Decoding, ratios: list[float]) -> float | None:
    """The nearest temperature that the answers do not fit."""
    for ratio in ratios:
        other = decoding.replace(temperature=decoding.temperature * ratio)
        if (draws := found.draws(other)) and draws.against(1 / ratio) <= thresholds.RULED_OUT:
            return other.temperature
    return None


def _by_answers(case: Case, repeats: Repeats, own: Repeats, gave: str, texts_are_whole: bool) -> Repetition:
    decoding = case.candidate.decoding
    p_value = texts.two_sample_test(*([sample.text for sample in of.samples] for of in (own, repeats)))
    test = DistributionTest(
        method="answers", p_value=p_value, rejected=p_value <= thresholds.EXACT_FALSE_ALARMS
    )
    if not test.rejected:
        said = joined(
            [
                gave,
                say(
                    "They cannot be told from the reference's own answers ({test}), which is a weak test.",
                    test=_p(test),
                ),
            ]
        )
        return Repetition(joined([said, _GREEDY_SAYS_MORE]), test=test)
    stuck = repeats.distinct == 1 and 2 * own.distinct > own.answers
    cuts = decoding.top_k or decoding.top_p < 1 or decoding.min_p
    if stuck or (
        texts_are_whole and not (cuts or case.bits or decoding.temperature < thresholds.LOW_TEMPERATURE)
    ):
        return _rejected(case, repeats, test, gave, "")
    said = joined(
        [
            gave,
            say(
                "They are unlike the reference's own answers ({test}). But that can come of a parser, of "
                "quantisation, or of rounding at a cut-off or a low temperature.",
                test=_p(test),
            ),
        ]
    )
    return Repetition(said, test=test)


def _rejected(case: Case, repeats: Repeats, test: DistributionTest, gave: str, way: str) -> Repetition:
    """Only logprobs at the floor show that it is the sampler that differs."""
    replay = case.replay
    agrees = bool(replay and replay.by_logprobs and replay.level == "noise")
    kind = "one_answer" if repeats.distinct == 1 else "other_distribution"
    symptom = Symptom(difference(kind, way, None, agrees, repeats.answers), follows=_EXPLAIN_IT)
    if not agrees:
        symptom.status, symptom.repair, symptom.repair_scope = "suspected", GREEDY, "everyone"
    said = joined([gave, say("The reference's distribution would not give that ({test}).", test=_p(test))])
    return Repetition(said, (symptom,), test)


def _p(test: DistributionTest) -> str:
    return "p < 0.000001" if test.p_value < 1e-6 else f"p = {test.p_value:.2g}"
