"""Putting an adapter on its base, with PEFT. The base's modules keep their names."""

from importlib import util
from typing import Any

import torch
import transformers

from ...workers.adapter_weights import WEIGHTS, check_weights
from ...workers.adapters import CONFIG, PROCESSOR, TEMPLATE, TOKENIZER, Adapter
from ...workers.server import Json, Refused

_WEIGHTS = (WEIGHTS, "adapter_model.bin")


def check(adapter: Adapter) -> None:
    """Before the base is loaded, which may take minutes."""
    if util.find_spec("peft") is None:
        raise Refused(f"{adapter.source[0]} is an adapter, and this environment has no peft. Install it.")
    if not adapter.has(_WEIGHTS):
        raise Refused(f"The adapter {adapter.source[0]} has no {WEIGHTS}.")
    import peft

    if (kind := adapter.config().get("peft_type")) not in list(peft.PeftType):
        raise Refused(
            f"The {CONFIG} of {adapter.source[0]} has peft_type {kind!r}, which PEFT {peft.__version__} does "
            'not know. A LoRA has "LORA", and a newer kind needs the PEFT that trained it.'
        )
    check_weights(adapter)


def apply(adapter: Adapter, model: Any) -> list[str]:
    """Returns notes on what did not fit."""
    name, misfit = adapter.source[0], f"The adapter {adapter.source[0]} does not fit {adapter.base[0]}"
    own = {id(weight) for weight in model.parameters()}
    try:
        loaded = model.load_adapter(adapter.folder())
    except torch.cuda.OutOfMemoryError:
        raise
    except (ValueError, RuntimeError) as error:
        said = str(error).partition("\n")[0][:300]
        if "ignore_mismatched_sizes" in said:  # it only points to a table in the worker's log
            said = (
                f"Its tensors have other shapes than that model's layers and the ranks in {CONFIG} call for."
            )
        raise Refused(f"{misfit}. Is that its base model? {said}") from error
    if loaded is None:  # older releases only log it
        return []
    added = {key: weight for key, weight in model.named_parameters() if id(weight) not in own}
    missing, unused = added.keys() & set(loaded.missing_keys), sorted(loaded.unexpected_keys)
    if missing == added.keys():
        example = f", such as {unused[0]}," if unused else ""
        raise Refused(f"{misfit}: its keys{example} match none of that model's modules.")
    for key in missing:
        if ".lora_" in key:  # as in PEFT, a layer with no weights of its own changes nothing
            added[key].data.zero_()
    notes = [f"{name} lacks {len(missing):,} of the tensors that its config calls for."] * bool(missing)
    if unused:
        notes.append(f"{len(unused):,} of the adapter's tensors, such as {unused[0]}, match no module.")
    return notes


def with_its_files(adapter: Adapter, of_base: Any, trusted: Json) -> Any:
    """The tokenizer, the image processor and the chat template are each the adapter's, if it has one."""

    def loaded(kind: Any) -> Any:
        return kind.from_pretrained(adapter.source[0], revision=adapter.source[1], **trusted)

    template = getattr(of_base, "chat_template", None)
    if adapter.has(TOKENIZER) and adapter.has(PROCESSOR):
        whole = loaded(type(of_base))
    else:
        whole = of_base
        if adapter.has(TOKENIZER):
            whole.tokenizer = loaded(transformers.AutoTokenizer)
        if adapter.has(PROCESSOR):
            whole.image_processor = loaded(type(whole.image_processor))
    whole.chat_template = adapter.template() if adapter.has(TEMPLATE) else template
    return whole
