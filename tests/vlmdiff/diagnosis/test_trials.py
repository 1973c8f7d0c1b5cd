from types import SimpleNamespace

from vlmdiff.diagnosis.experiments.trials import Inputs, Trials
from vlmdiff.diagnosis.replay.drift import Replay
from vlmdiff.schema.run import Result


async def test_an_answer_is_never_judged_by_the_replay_of_one_that_was_dropped():
    """Python gives a dropped object's id() to a later one."""

    async def score(job, answer, length):
        return Replay((), (float(answer.text),), by_logprobs=True)

    harness = SimpleNamespace(case=SimpleNamespace(both_saw=lambda _: True), score=score)
    trials = Trials(harness, Replay((), (0.0,), by_logprobs=True))
    inputs = Inputs(SimpleNamespace(mechanisms=()), (1, 2), None)
    replays = [
        await trials.score(inputs, Result(backend="prod", text=str(n)), floor=False) for n in range(50)
    ]
    assert [replay.drift for replay in replays] == list(range(50))
