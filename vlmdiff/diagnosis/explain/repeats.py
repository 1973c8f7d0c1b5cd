"""Sentences and fixes for what repeated answers show. None of them quotes an answer."""

from collections.abc import Callable

from vlmdiff.schema.differences import Difference

_AS = {
    "narrower": ": they keep to likelier tokens, as under a lower temperature or a top-k, top-p or min-p "
    "that was not asked for",
    "wider": ": they stray to unlikelier tokens, as under a higher temperature",
    "cut_off": ": they hold tokens that the request's top-k, top-p or min-p rules out",
    "repeated": ": one answer comes back too often, as with a fixed seed or a cache of answers",
    "": "",
}


def _unless_the_model_agrees(d: Difference) -> str:
    return "" if d.reference else ". Another prompt, image or model could look the same"


ACTIONS: dict[str, str | Callable[[Difference], str]] = {
    "other_distribution": lambda d: (
        f"gave {d.candidate:,} answers that sampling from {{other}} as asked would not give{_AS[d.name]}"
        + _unless_the_model_agrees(d)
    ),
    "one_answer": lambda d: (
        f"gave one answer under all {d.candidate:,} seeds, which sampling from {{other}} as asked would not: "
        "it may decode greedily, or have a fixed seed or a cache of answers" + _unless_the_model_agrees(d)
    ),
    "drawn_repeats": "passed over its likeliest token under other seeds, although the request was greedy",
    "unsteady": lambda d: (
        "disagrees with itself by more than rounding when it is sent the same greedy request again"
        + ". It may be sampling, which its logprobs would show" * bool(d.name)
    ),
}
_NO_FIXED_SEED = (
    "Have the server, or its wrapper, use each request's temperature and seed (do_sample=True), "
    "and turn off any cache of whole answers."
)
FIXES = {
    "other_distribution": "Check that the server uses the request's temperature, top_k, top_p, min_p and "
    "penalties, with the temperature before the cut-offs, and no default of its own or of "
    "generation_config.json. A greedy run shows whether its inputs and its model agree.",
    "drawn_repeats": "Remove the temperature that the server or its wrapper forces.",
    "one_answer": _NO_FIXED_SEED,
    "unsteady": "Check that every replica behind the address has the same model and settings. Then compare "
    "again with no other traffic on the server, and with its caches off.",
}
