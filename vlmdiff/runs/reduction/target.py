"""Which column of a run can be reduced, and the cause that a smaller case must still show."""

from dataclasses import dataclass

from vlmdiff.errors import InputError
from vlmdiff.runtime.pool import BackendPool
from vlmdiff.schema.findings import Finding
from vlmdiff.schema.run import Run
from vlmdiff.sentences import say


@dataclass(frozen=True)
class Target:
    finding: Finding

    @property
    def column(self) -> str:
        return self.finding.backend

    def mismatches(self, run: Run) -> bool:
        return _mismatches(run, self.column)

    def shows_cause(self, run: Run) -> bool:
        """A shallow diagnosis can name the cause without yet knowing its kind."""
        return any(finding.cause == self.finding.cause for finding in _causes(run, self.column))

    def shows(self, run: Run) -> bool:
        return any(map(self._is_it, _causes(run, self.column)))

    def _is_it(self, other: Finding) -> bool:
        wanted = self.finding
        if other.status == "suspected" and wanted.status != "suspected":
            return False
        if not (wanted.differences and other.differences):  # An earlier release stored only the cause.
            return other.cause == wanted.cause
        one, two = wanted.differences[0], other.differences[0]
        return (one.stage, one.kind, one.name) == (two.stage, two.kind, two.name)


def reducible_columns(run: Run) -> list[str]:
    """The columns with a mismatch that can be asked again, and that have a cause or may yet be given one."""
    return [
        name
        for name in _failing(run)
        if not (run.checks or _is_pasted(run, name)) and (run.diagnosis.depth != "full" or _causes(run, name))
    ]


def choose_column(run: Run, pool: BackendPool, name: str | None) -> str:
    """`name`, or else the first column that can be reduced. Raises InputError with the reason if none can."""
    if run.checks:
        raise InputError(say("A self-check takes many requests, so it cannot be reduced to one."))
    names, failing = [result.backend for result in run.results], _failing(run)
    if name is not None and name not in names:
        raise InputError(
            say(
                "The run has no column named {name!r}. It has: {names}.",
                name=name[:64],
                names=", ".join(names),
            )
        )
    unsettled = [r.backend for r in run.results if r.verdict == "inconclusive" and r.status == "ok"]
    failing += unsettled if run.diagnosis.depth != "full" else []
    if name is None and not failing:
        raise InputError(
            say("The run has no mismatch to reduce: its verdict is {verdict}.", verdict=run.verdict)
        )
    name = name or next(iter(reducible_columns(run) or failing))
    if _is_pasted(run, name):
        raise InputError(say("A pasted answer cannot be asked again, so it cannot be reduced."))
    if name not in failing:
        raise InputError(say("{name} has no mismatch to reduce.", name=name))
    for column in (name, run.reference):
        configured = pool.backends.get(run.request.column(column).backend or "")
        if configured is None or not configured.config.was(run.result(column).config):
            raise InputError(
                say(
                    "The config of {column} has changed since this run. Give the same config and flags, "
                    "such as --model, --server and --set; or run it again, and reduce the new run.",
                    column=column,
                )
            )
    return name


def target_in(run: Run, column: str) -> Target:
    """The column's first cause, in a run that has been diagnosed in full."""
    if not (causes := _causes(run, column)):
        raise InputError(
            say("The diagnosis found no cause on {column} that a smaller case could keep.", column=column)
        )
    return Target(causes[0])


def _failing(run: Run) -> list[str]:
    """The reference's own faults come last."""
    names = sorted((result.backend for result in run.results), key=lambda name: name == run.reference)
    return [name for name in names if _mismatches(run, name)]


def _mismatches(run: Run, column: str) -> bool:
    if column == run.reference:  # It has no verdict of its own, and a suspicion does not make one.
        shown = (f for f in run.findings if f.status in ("observed", "proven") and _is_a_cause(run, f))
        return run.verdict == "mismatch" and any(finding.backend == column for finding in shown)
    return run.result(column).verdict == "mismatch"


def _causes(run: Run, column: str) -> list[Finding]:
    found = [finding for finding in run.findings if finding.backend == column and _is_a_cause(run, finding)]
    return found if _mismatches(run, column) else []


def _is_a_cause(run: Run, finding: Finding) -> bool:
    """That the request asked for sampling is reported, but it is not what went wrong."""
    asked_for = finding.cause == "sampling" and not run.request.decoding.greedy
    return not (finding.harmless or asked_for)


def _is_pasted(run: Run, name: str) -> bool:
    column = run.request.column(name)
    return column.backend is None or column.as_pasted
