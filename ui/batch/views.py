"""Rendering the Batch page's templates."""

from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from pydantic import Field

from ui.i18n import _, translated
from ui.rendering import render
from vlmdiff.batches.reports.causes import RankedCause
from vlmdiff.batches.reports.cost import Measure, written
from vlmdiff.batches.reports.summary import share
from vlmdiff.batches.results import DRIFT_EDGES, Outcome
from vlmdiff.batches.scoring import Match
from vlmdiff.batches.store import CaseFilter
from vlmdiff.errors import NotFoundError
from vlmdiff.sentences import say
from vlmdiff.values import Value

Count = Annotated[int, Field(ge=0, lt=10**6)]
_MATCHES = {"contains": Match.CONTAINS, "exact": Match.EXACT}
_ONLY_WORDS = {
    "slowest": say("slowest first"),
    "bad": say("bad rows"),
    "worst": say("worst first"),
    "changed": say("with another answer than the reference's"),
    "lost": say("where the reference matched the expected answer better"),
}
_CASES_BEHIND: dict[Measure, str] = {
    "top_agreement": "worst",
    "kl": "worst",
    "changed": "changed",
    "exact_drop": "lost",
    "contains_drop": "lost",
}


class Selection(Value):
    """Which cases to list, as it stands in the page's URL."""

    backend: Annotated[str, Field(pattern=r"^[\w.+-]{1,64}$")] | None = None
    outcome: Outcome | None = None
    match: Literal["right", "wrong", "split", "unread", "contains", "exact"] | None = None
    group: Annotated[str, Field(max_length=300)] | None = None
    """One of the file's other columns and its value, as COLUMN=VALUE."""
    band: Annotated[int, Field(ge=0, le=len(DRIFT_EDGES))] | None = None
    cause: str | None = None
    only: Literal["slowest", "bad", "worst", "changed", "lost"] | None = None
    page: Count = 0
    case: Count | None = None
    """With no filter, this picks the page."""

    def resolve(self, ranked: list[RankedCause]) -> tuple[CaseFilter, str]:
        """The filter, and its description."""
        causes = [c for c in ranked if c.key == self.cause and self.backend in (None, c.backend)]
        if self.cause and not causes:
            raise NotFoundError(say("No case has that cause any more. Pick another in the summary."))
        where = CaseFilter(
            backend=self.backend,
            outcome=self.outcome,
            match=_MATCHES.get(self.match or ""),
            credited=self.match if self.match in ("right", "wrong", "split", "unread") else None,
            column=self.group.partition("=")[::2] if self.group else None,
            drift_band=self.band,
            kinds=tuple(kind for cause in causes for kind in cause.kinds) or None,
            slowest_first=self.only == "slowest",
            bad_rows=self.only == "bad",
            worst_first=self.only in _CASES_BEHIND.values(),
            changed=self.only == "changed",
            lost=self.only == "lost",
        )
        words = (
            self.backend,
            self.group and self.group.replace("=", ": ", 1),
            self.outcome and translated(self.outcome),
            self.match and match_words(self)[self.match],
            self.band is not None and _("drift {band}", band=band_name(self.band)),
            translated(causes[0].summary) if causes else None,
            self.only and translated(_ONLY_WORDS[self.only]),
        )
        return where, ", ".join(word for word in words if word)


def match_words(selection: Selection) -> dict[str, str]:
    words = {
        "right": _("right") if selection.backend else _("every answer is right"),
        "wrong": _("wrong") if selection.backend else _("an answer is wrong"),
        "split": _("some are right and some wrong"),
        "unread": _("unread") if selection.backend else _("a reply is unread"),
    }
    if selection.backend or selection.match in _MATCHES:
        words |= {"exact": _("exactly the expected answer"), "contains": _("right, in other words")}
    return words


def band_name(band: int) -> str:
    low, high = (f"{DRIFT_EDGES[i]:.3g}" if 0 <= i < len(DRIFT_EDGES) else "" for i in (band - 1, band))
    if low and high:
        return _("{low} to {high} floors", low=low, high=high)
    return _("under {high} floors", high=high) if high else _("over {low} floors", low=low)


def _link(path: str, /, **query: object) -> str:
    return f"./{path}?{urlencode({name: value for name, value in query.items() if value is not None})}"


def _seconds(value: float) -> str:
    return f"{value * 1000:.0f} ms" if value < 1 else f"{value:,.1f} s"


def render_batch(template: str, **values: Any) -> str:
    helpers = {
        "link": _link,
        "share": share,
        "seconds": _seconds,
        "number": "{:,}".format,
        "said": translated,
    }
    tables = {"edges": DRIFT_EDGES, "cases_behind": _CASES_BEHIND}
    return render(
        f"batch/{template}.html", band_name=band_name, written=written, **tables, **helpers, **values
    )
