"""Where a fault in the model is, as far as control requests alone can tell, once no mechanism fits."""

from collections.abc import Collection, Sequence
from functools import partial
from statistics import fmean

from vlmdiff.diagnosis.experiments import requests
from vlmdiff.diagnosis.experiments.hidden_inputs.panel import Panel
from vlmdiff.diagnosis.experiments.trials import Trial
from vlmdiff.diagnosis.replay.drift import Replay, pooled
from vlmdiff.schema.findings import Where

_SEEDS = (11, 22)
_FIRST_STEPS = 3
_LATER_TOKENS = 8


async def place(panel: Panel, before: Trial, text: Trial | None, near: Collection[Where]) -> Where | None:
    """`text` is the control with no images. `near` are the places of mechanisms that fit in part."""
    if not before.faulty:
        return None
    if before.replay.only_outliers:
        return "head" if _leaves_no_trace(before.replay) else None
    if text is None or not (text.faulty or text.clean):
        return None
    ground = text if text.faulty else before
    where: Where | None = "language" if text.faulty else None
    if _starts_with_decoding([ground.replay]):
        name = "with another request like it"
        more = [await panel.control(name, partial(requests.second, seed=seed), ground) for seed in _SEEDS]
        replays = [trial.replay for trial in (ground, *more) if trial and trial.replay.by_logprobs]
        if len(replays) <= len(_SEEDS):
            return None
        if _starts_with_decoding(replays):
            # Decoding adds a cache and a count of positions, and an image changes only the second.
            where = "kv_cache" if text.faulty else "positions"
    agreeing = {where, "precision"} if where == "language" else {where}
    return where if agreeing.issuperset(near) else None


def _leaves_no_trace(replay: Replay) -> bool:
    """Later tokens read what the layers made of a wrong step, so they stay right only if the layers were."""
    after = replay.by_token[replay.outliers[-1] + 1 :][:_LATER_TOKENS]
    return len(after) == _LATER_TOKENS and fmean(after) <= 2 * (replay.floor or 0)


def _starts_with_decoding(replays: Sequence[Replay]) -> bool:
    """The first token, which the prefill gives, is at the floor, and the very next ones are far from it."""
    if any(len(one.by_token) <= _FIRST_STEPS or one.rounding is None for one in replays):
        return False
    first, early = (pooled([one.first(count) for one in replays]) for count in (1, 1 + _FIRST_STEPS))
    return first.level == "noise" and early.level == "fault" and first.drift * 4 <= early.drift
