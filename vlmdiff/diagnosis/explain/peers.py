"""The verdict that two engines' logprobs give, when no input was seen to differ."""

from vlmdiff.diagnosis.conditions.words import NO_NEAR_TIE
from vlmdiff.diagnosis.distance import Pairing
from vlmdiff.schema.findings import Verdict
from vlmdiff.sentences import joined, say

_SELFCHECK = say("vlmdiff selfcheck finds a server that disagrees with itself.")
_ADD_THE_MODEL = say("With --model, a replay would settle it.")


def measured(pairing: Pairing) -> str:
    gap = pairing.distance.gap
    tokens = say("the first token" if gap.tokens == 1 else "{count:,} tokens", count=gap.tokens)
    return say(
        "Their logprobs are {gap:.2g} apart over {tokens}."
        if pairing.spread is None
        else "Their logprobs are {gap:.2g} apart over {tokens}, and a harmless change moves them by "
        "{spread:.2g}.",
        gap=gap.mean,
        tokens=tokens,
        spread=pairing.spread,
    )


def doubt(pairing: Pairing, quantised: bool) -> tuple[Verdict, str]:
    if not pairing.repeatable:
        why = joined([say("Asked again, they did not differ so."), _SELFCHECK])
    elif pairing.too_blunt:
        why = joined([say("A fault would not show beside that."), _SELFCHECK])
    elif pairing.distance.at_no_near_tie:
        why = joined([NO_NEAR_TIE, _SELFCHECK])
    elif quantised:
        why = joined([say("They are quantised differently, which may account for it."), _ADD_THE_MODEL])
    elif pairing.spread is None:
        why = say("Neither was asked what a harmless change does, so that may be noise or a fault.")
    else:
        why = joined([say("That is between noise and a fault."), _ADD_THE_MODEL])
    return "inconclusive", joined([measured(pairing), why])
