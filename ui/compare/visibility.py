"""The runs that a person may see, and how much of them."""

from collections.abc import AsyncIterator

from vlmdiff.auth.viewer import Viewer
from vlmdiff.errors import NotFoundError
from vlmdiff.runs.runner import Runner
from vlmdiff.runs.whereabouts import Whereabouts, without_whereabouts
from vlmdiff.runtime.pool import BackendPool
from vlmdiff.schema.run import Run
from vlmdiff.sentences import say

_MOST_PARENTS = 200


async def visible_run(runner: Runner, viewer: Viewer, run_id: str) -> Run:
    """Somebody else's run and a missing one are refused in the same words."""
    if (run := await run_if_visible(runner, viewer, run_id)) is None:
        raise NotFoundError(say("There is no run {id!r}. It may have been deleted.", id=run_id[:40]))
    return run


async def run_if_visible(runner: Runner, viewer: Viewer, run_id: str | None) -> Run | None:
    try:
        run = await runner.get(run_id) if run_id else None
    except NotFoundError:
        return None
    visible = run and run.id == run_id and viewer.sees_runs_by(run.origin.author)
    return as_shown_to(viewer, run) if run and visible else None


async def ancestry(runner: Runner, viewer: Viewer, run: Run | None) -> AsyncIterator[Run]:
    """The run, its parent, and so on."""
    for _ in range(_MOST_PARENTS):
        if run is None:
            return
        yield run
        run = await run_if_visible(runner, viewer, run.origin.parent_id)


def as_shown_to(viewer: Viewer, run: Run) -> Run:
    return run if viewer.may("team") else without_whereabouts(run)


def about_backends(pool: BackendPool, viewer: Viewer, sentence: str) -> str:
    """A sentence about the backends, as this viewer may read it."""
    if viewer.may("team"):
        return sentence
    return Whereabouts(one.config.public() for one in pool.backends.values()).hide(sentence)


def is_under_way(run: Run) -> bool:
    return run.state in ("running", "diagnosing")
