"""The flags that limit what a backend may lose against the reference."""

import math
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vlmdiff.errors import InputError

if TYPE_CHECKING:
    from vlmdiff.batches.reports.tolerances import Tolerances


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Tolerances")


MinTopAgreement = Annotated[str | None, _option("SHARE", "Of tokens, such as 0.95 or 95%.")]
MaxKl = Annotated[float | None, _option("NATS", "The mean KL divergence for each token.")]
MaxChanged = Annotated[str | None, _option("SHARE", "Of answers that are not the reference's.")]
MaxAccuracyDrop = Annotated[str | None, _option("SHARE", "Of cases: 2% allows a fall from 90% to 88%.")]


def tolerances(
    agreement: str | None, kl: float | None, changed: str | None, drop: str | None
) -> "Tolerances":
    from vlmdiff.batches.reports.tolerances import Tolerances

    if kl is not None and not 0 <= kl < math.inf:
        raise InputError("--max-kl must be a number, 0 or more.")
    return Tolerances(
        min_top_agreement=_share("--min-top-agreement", agreement),
        max_kl=kl,
        max_changed=_share("--max-changed", changed),
        max_accuracy_drop=_share("--max-accuracy-drop", drop),
    )


def _share(flag: str, given: str | None) -> float | None:
    if given is None:
        return None
    try:
        share = float(given.removesuffix("%")) / (100 if given.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise InputError(f"{flag} must be a share from 0 to 1, such as 0.05 or 5%.")
    return share
