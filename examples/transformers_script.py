"""A script backend that calls transformers, and can be the reference because it defines `score`.

    [backends.mine]
    engine = "script"
    script = "examples/transformers_script.py"

Copy it and put your own code in `generate`. docs/configuring.md lists what a script is given.
"""

import copy
import functools
from typing import Any

import torch
import transformers
from PIL import Image

SETTINGS = ["temperature", "top_k", "top_p", "min_p", "repetition_penalty", "seed", "max_tokens"]
SETTINGS += ["stop_token_ids", "skip_special_tokens", "chat_template", "processor"]

model: Any = None
processor: Any = None


def load(config: dict[str, Any]) -> dict[str, Any]:
    global model, processor
    source = {"revision": config["revision"], "trust_remote_code": config["trust_remote_code"]}
    processor = transformers.AutoProcessor.from_pretrained(config["model"], **source)
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        config["model"], dtype=config["dtype"], device_map=config["device"], **source, **config["options"]
    )
    torch.set_grad_enabled(False)
    return {
        "version": f"transformers {transformers.__version__}",
        "dtype": model.dtype,
        "device": model.device,
        "model": model,  # so that a diagnosis can look inside it
    }


def prepare(messages: list[Any], images: list[str], settings: dict[str, Any]) -> tuple[str, Any]:
    prompt = processor.apply_chat_template(
        messages, chat_template=settings["chat_template"], add_generation_prompt=True, tokenize=False
    )
    pictures = [Image.open(path).convert("RGB") for path in images]
    inputs = processor(
        text=prompt,
        images=[pictures] if pictures else None,
        add_special_tokens=not prompt.startswith(processor.tokenizer.bos_token or "\0"),
        return_tensors="pt",
        **settings["processor"],
    )
    return prompt, inputs.to(model.device)


def generate(messages: list[Any], images: list[str], settings: dict[str, Any]) -> dict[str, Any]:
    prompt, inputs = prepare(messages, images, settings)
    own_ends = model.generation_config.eos_token_id
    ends = [*(own_ends if isinstance(own_ends, list) else [own_ends]), *settings["stop_token_ids"]]
    sampling = {name: settings[name] for name in ("temperature", "top_k", "top_p", "min_p")}
    torch.manual_seed(settings["seed"])
    output = model.generate(
        **inputs,
        **(sampling if settings["temperature"] else {}),
        do_sample=settings["temperature"] > 0,
        repetition_penalty=float(settings["repetition_penalty"]),
        max_new_tokens=settings["max_tokens"],
        eos_token_id=ends,
        output_logits=True,
        return_dict_in_generate=True,
    )
    ids = output.sequences[0, inputs["input_ids"].shape[1] :].tolist()
    rows = [logits[0].float().log_softmax(-1) for logits in output.logits]
    stopped = ids[-1] in ends
    return {
        "text": processor.decode(
            ids[: len(ids) - stopped], skip_special_tokens=settings["skip_special_tokens"]
        ),
        "token_ids": ids,
        "logprobs": [
            {i: row[i].item() for i in [token, *row.topk(5).indices.tolist()]}
            for token, row in zip(ids, rows, strict=True)
        ],
        "finish_reason": "stop" if stopped else "length",
        "prompt": prompt,
        "prompt_token_ids": inputs["input_ids"][0],
        "pixel_values": inputs.get("pixel_values"),
        "image_grid_thw": inputs.get("image_grid_thw"),
        "image_processor": processor.image_processor,
    }


@functools.cache
def model_in(dtype: torch.dtype) -> Any:
    """A second copy of the weights, to measure how far rounding alone moves the logprobs."""
    if dtype == model.dtype:
        return model
    other = copy.deepcopy(model)
    for weight in other.parameters():  # not the buffers: rotary frequencies stay in float32
        weight.data = weight.data.to(dtype)
    return other


def score(
    messages: list[Any], images: list[str], settings: dict[str, Any], token_ids: list[int], precision: str
) -> Any:
    """The logits from which each of `token_ids` would be chosen, after those before it."""
    _, inputs = prepare(messages, images, settings)
    answer = inputs["input_ids"].new_tensor([token_ids])
    tails = {"input_ids": answer, "attention_mask": answer * 0 + 1}
    tails |= dict.fromkeys(("token_type_ids", "mm_token_type_ids"), answer * 0)
    for name in tails.keys() & inputs.keys():
        inputs[name] = torch.cat([inputs[name], tails[name]], 1)
    scorer = model_in(getattr(torch, precision))
    return scorer(**inputs.to(scorer.dtype)).logits[0, -len(token_ids) - 1 : -1]
