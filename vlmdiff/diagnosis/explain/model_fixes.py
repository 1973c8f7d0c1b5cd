"""What to do about a fault in the model. Only what an experiment or the server points to is named."""

from collections.abc import Iterator

from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.explain import inside, mechanisms
from vlmdiff.diagnosis.explain.remedies import Advice
from vlmdiff.schema.findings import Where
from vlmdiff.schema.trace import EngineInfo
from vlmdiff.sentences import say

_IN_GENERAL = {
    "coarse_weights": say("Serve unquantised weights."),
    "coarse_cache": say("Keep the KV cache in the model's own dtype."),
    "own_adapter": say("Give both the same adapter, or neither, and compare again."),
}
_USUAL_AT: dict[Where | None, str] = {
    "kv_cache": "coarse_cache",
    "positions": "rope_base",
    "vision": "coarse_projector",
    "projector": "coarse_projector",
}
"""The engine's fix to try for a place, when the mechanism there is unknown."""
_OWN_CODE = say(
    "If the difference stays, the engine's own code may compute this model otherwise: try another release, "
    "and give its maintainers this report."
)
_OF_IMAGES = {"vision", "projector"}


def advice(case: Case, symptom: Symptom) -> tuple[Advice, ...]:
    d, own = symptom.difference, case.candidate.fixes
    if d.kind == "not_numbers":
        return (say("Use bfloat16 or float32."),)
    if d.kind in ("block", "config_keys", "only_compiled") and (found := inside.fix(d, symptom.details)):
        return (found,)
    if d.kind == "mechanism" and d.name == "coarse_weights" and "coarse_projector" in own:
        parts = {*d.candidate[2].split("+")} if d.candidate else {"language"}
        files = {"coarse_weights": parts - _OF_IMAGES, "coarse_projector": parts & _OF_IMAGES}
        if not files["coarse_projector"] and (reported := tuple(_about_its_weights(case))):
            return reported
        return tuple(own[key] for key, rounded in files.items() if rounded)
    if d.kind == "mechanism" and (known := mechanisms.fix(d, own)):
        return known
    only_images = symptom.where in _OF_IMAGES or d.name.startswith("images_only")
    if pointed := tuple(_pointed_to(case, symptom, only_images)):
        return pointed
    usual = _USUAL_AT.get(symptom.where, "coarse_projector" if only_images else "")
    said = case.result.engine and case.result.engine.setup
    is_ruled_out = said and {"coarse_projector": said.projector_bits, "coarse_cache": said.kv_cache}.get(
        usual
    )
    if usual in own and not is_ruled_out:
        return say("The server does not say how that part is set up."), own[usual], _OWN_CODE
    return own.get("model", ""), _OWN_CODE


def _pointed_to(case: Case, symptom: Symptom, only_images: bool) -> Iterator[Advice]:
    """What the server says of itself, where that can lie in the place that was found."""
    own, engine = case.candidate.fixes, case.result.engine or EngineInfo(engine="")
    setup, where = engine.setup, symptom.where
    facts = {one.name for one in symptom.details if one.kind == "engine_fact"}

    def fix(key: str) -> Advice:
        return own.get(key) or _IN_GENERAL.get(key, "")

    in_language = not only_images and where not in ("kv_cache", "positions", "attention_mask")
    with_images = case.has_images and not symptom.difference.name.startswith("text_alone")
    if in_language:
        yield from _about_its_weights(case)
    if with_images and where in (None, *_OF_IMAGES) and "projector" in setup.quantised:
        yield say(
            "The server says that its projector is quantised, to {bits:g} bits.", bits=setup.projector_bits
        )
        yield fix("coarse_projector")
    if not only_images and where in (None, "kv_cache", "precision") and "kv_cache" in setup.quantised:
        yield from (
            say("The server says that its KV cache is quantised, as {kind}.", kind=setup.kv_cache),
            fix("coarse_cache"),
        )
    reference = case.reference and case.reference.result.engine
    if setup.adapters and not (reference and "adapter" in reference.libraries):
        yield from (say("The server says that it applies an adapter."), fix("own_adapter"))
    if "model" in facts and "other_model" in own:
        yield from (say("The server names another model."), own["other_model"])
    elif "revision" in facts:
        yield say("Give both the same revision of the model.")


def _about_its_weights(case: Case) -> Iterator[Advice]:
    engine = case.result.engine or EngineInfo(engine="")
    if "weights" in engine.setup.quantised:
        yield say(
            "The server says that its weights are quantised, to {bits:g} bits each.",
            bits=engine.setup.weight_bits,
        )
    elif engine.quantised and case.bits:
        yield say("Its weights are quantised, as {scheme}.", scheme=engine.quantised.name)
    else:
        return
    yield case.candidate.fixes.get("coarse_weights", _IN_GENERAL["coarse_weights"])
    if not case.bits:
        yield say("Or set quantised on its backend, to allow for that.")
