"""One case: an engine, a request, and the truth about them."""

from dataclasses import dataclass

from benchmarks.bug_reports.own_engine import toy
from benchmarks.bug_reports.own_engine.engine import Engine
from benchmarks.bug_reports.own_engine.toy import Json


@dataclass(frozen=True)
class Case:
    id: str
    request: Json
    engine: type[Engine] = Engine
    """A faulty engine's docstring gives the mechanism."""
    report: str = ""
    causes: tuple[str, ...] = ()
    """Each must be named. "a|b" means that either is fair. A clean case has none."""
    consequences: tuple[str, ...] = ()
    """Also true, but not the root of a fault."""
    earlier: Json | None = None
    """Another client's request, which the server answered first."""
    dtype: str = "bfloat16"
    kernel: str = "fused"
    chunk: int = toy.CONTEXT
    habit: str = ""
    """A harmless way of replying, in the plain view."""

    def start(self) -> Engine:
        engine = self.engine(self.dtype, self.kernel, self.chunk)
        if self.earlier:
            engine.answer(self.earlier)
        return engine
