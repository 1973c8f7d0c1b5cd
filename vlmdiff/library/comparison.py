"""A run that shows itself in a notebook and explains itself in a failed test."""

from typing import Any, Self

from vlmdiff.library.protocol import Reply
from vlmdiff.schema.run import Run


class Comparison(Run):
    _text: str = ""
    _html: str = ""

    @classmethod
    def of(cls, reply: Reply) -> Self:
        run = cls.model_validate_json(reply.run)
        run._text, run._html = reply.text, reply.html
        return run

    @property
    def agrees(self) -> bool:
        """Every engine answered, and the verdict is `identical` or `noise`."""
        return self.answered and self.verdict in ("identical", "noise")

    def assert_agrees(self) -> None:
        """Fail with the answers, the causes and their fixes."""
        __tracebackhide__ = True
        if not self.agrees:
            raise AssertionError(f"{self._summary()}\n\n{self}")

    def __bool__(self) -> bool:
        """So that `assert run` cannot pass on a mismatch."""
        return self.agrees

    def __str__(self) -> str:
        return self._text or repr(self)

    def __repr__(self) -> str:
        return f"<Run {self.id}: {self._summary()}>"

    def _summary(self) -> str:
        failed = [f"{r.backend}: {r.status}. {r.error or ''}" for r in self.results if r.status != "ok"]
        causes = [f"[{f.status}] {f.cause}: {f.summary}" for f in self.findings if not f.harmless]
        unsure = [f"{r.backend}: {r.verdict_reason}" for r in self.results if r.verdict == "inconclusive"]
        return " ".join([f"{self.verdict}.", *failed, *(causes or unsure)])

    def _repr_html_(self) -> str | None:
        return self._html or None

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))
