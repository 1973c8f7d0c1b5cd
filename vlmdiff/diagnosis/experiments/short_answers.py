"""More evidence for a short answer whose drift is between noise and a fault. A short mean is a noisy one."""

from dataclasses import replace

from vlmdiff.diagnosis import requests, thresholds
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.replay.drift import Replay, pooled
from vlmdiff.sentences import say


async def settled(harness: Harness, replay: Replay) -> Replay:
    """The same request with a few more words, until the answers are long enough to judge together."""
    case, decoding = harness.case, harness.case.candidate.decoding
    doubtful = replay.level == "unsure" and replay.floor and not (replay.outliers or replay.bits)
    plain = decoding.greedy and not (decoding.penalised or decoding.constrained)
    if not (
        doubtful
        and plain
        and replay.by_logprobs
        and len(replay.by_token) < thresholds.SHORT_ANSWER
        and case.can_ask
    ):
        return replay
    longer, others = (
        replace(harness.request, decoding=decoding.replace(max_tokens=2 * thresholds.LONG_ENOUGH)),
        [],
    )
    with harness.attempt("control", say("Asking for a longer answer")):
        for words in requests.ASKS_FOR_MORE:
            request = requests.longer(longer, words)
            answer = await harness.ask(case.candidate, request=request)
            others.append(await harness.replay(await harness.job(request=request), answer))
            if not (others[-1].by_logprobs and others[-1].floor) or others[-1].level == "fault":
                return replay
            if len(pooled(others).by_token) >= thresholds.LONG_ENOUGH:
                break
        together = pooled([replay, *others])
        noise = together.level == "noise" and len(pooled(others).by_token) >= thresholds.SHORT_ANSWER
        harness.record(
            "control", say("Asked for a longer answer, and judged both."), replay, together, explains=noise
        )
        return replace(replay, settled=noise)
    return replay
