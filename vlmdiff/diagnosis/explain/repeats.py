"""Sentences and fixes for what repeated answers show. None of them quotes an answer."""

from collections.abc import Callable

from vlmdiff.schema.differences import Difference
from vlmdiff.sentences import Sentence, say

_AS = {
    "narrower": say(
        "they keep to likelier tokens, as under a lower temperature or a top-k, top-p or min-p that was not "
        "asked for"
    ),
    "wider": say("they stray to unlikelier tokens, as under a higher temperature"),
    "cut_off": say("they hold tokens that the request's top-k, top-p or min-p rules out"),
    "repeated": say("one answer comes back too often, as with a fixed seed or a cache of answers"),
}


def _unless_the_model_agrees(d: Difference, did: Sentence) -> Sentence:
    return did if d.reference else say("{did}. Another prompt, image or model could look the same", did=did)


def _other_distribution(d: Difference) -> Sentence:
    did = say("gave {actual:,} answers that sampling from {other} as asked would not give")
    return _unless_the_model_agrees(d, say("{did}: {how}", did=did, how=_AS[d.name]) if d.name else did)


ACTIONS: dict[str, Sentence | Callable[[Difference], Sentence]] = {
    "other_distribution": _other_distribution,
    "one_answer": lambda d: _unless_the_model_agrees(
        d,
        say(
            "gave one answer under all {actual:,} seeds, which sampling from {other} as asked would not: it "
            "may decode greedily, or have a fixed seed or a cache of answers"
        ),
    ),
    "drawn_repeats": say(
        "passed over its likeliest token under other seeds, although the request was greedy"
    ),
    "unsteady": lambda d: say(
        "disagrees with itself by more than rounding when it is sent the same greedy request again. It may "
        "be sampling, which its logprobs would show"
        if d.name
        else "disagrees with itself by more than rounding when it is sent the same greedy request again"
    ),
}
_NO_FIXED_SEED = say(
    "Have the server, or its wrapper, use each request's temperature and seed (do_sample=True), and turn "
    "off any cache of whole answers."
)
FIXES = {
    "other_distribution": say(
        "Check that the server uses the request's temperature, top_k, top_p, min_p and penalties, with the "
        "temperature before the cut-offs, and no default of its own or of generation_config.json. A greedy "
        "run shows whether its inputs and its model agree."
    ),
    "drawn_repeats": say("Remove the temperature that the server or its wrapper forces."),
    "one_answer": _NO_FIXED_SEED,
    "unsteady": say(
        "Check that every replica behind the address has the same model and settings. Then compare again "
        "with no other traffic on the server, and with its caches off."
    ),
}
