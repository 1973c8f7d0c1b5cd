"""The runs that a person may see."""

from vlmdiff.auth.viewer import Viewer
from vlmdiff.errors import NotFoundError
from vlmdiff.runs.runner import Runner
from vlmdiff.schema.run import Run


async def visible_run(runner: Runner, viewer: Viewer, run_id: str) -> Run:
    """Somebody else's run and a missing one are refused in the same words."""
    if (run := await run_if_visible(runner, viewer, run_id)) is None:
        raise NotFoundError(f"There is no run {run_id[:40]!r}. It may have been deleted.")
    return run


async def run_if_visible(runner: Runner, viewer: Viewer, run_id: str | None) -> Run | None:
    try:
        run = await runner.get(run_id) if run_id else None
    except NotFoundError:
        return None
    return run if run and run.id == run_id and viewer.sees_runs_by(run.origin.author) else None


def is_under_way(run: Run) -> bool:
    return run.state in ("running", "diagnosing")
