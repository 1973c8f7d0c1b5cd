"""Copy a model with its weights spoiled: python spoiled_weights.py MODEL KIND FOLDER"""

import sys

import torch
import transformers


def quantised(weight: torch.Tensor, bits: int) -> torch.Tensor:
    step = weight.abs().amax(dim=1, keepdim=True).clamp(min=1e-8) / (2 ** (bits - 1) - 1)
    return (weight / step).round() * step


def main(source: str, kind: str, folder: str) -> None:
    model = transformers.AutoModelForImageTextToText.from_pretrained(source, dtype="float32")
    torch.manual_seed(0)
    for name, layer in model.named_modules():
        if not isinstance(layer, torch.nn.Linear) or "lm_head" in name:
            continue
        weight, in_vision = layer.weight.data, "vis" in name or "connector" in name
        if (kind == "4-bit" and not in_vision) or (kind == "4-bit-vision" and in_vision):
            weight.copy_(quantised(weight, 4))
        elif kind.endswith("-bit-blocks") and not in_vision:  # a scale for each 32 weights, as in GGUF
            weight.copy_(quantised(weight.reshape(-1, 32), int(kind[0])).view_as(weight))
        elif kind == "adapter" and not in_vision and name.endswith(("q_proj", "v_proj")):
            update = torch.randn(len(weight), 4) @ torch.randn(4, weight.shape[1])
            weight += update * 0.2 * weight.norm() / update.norm()
    if kind == "rope":
        model.config.get_text_config().rope_parameters["rope_theta"] *= 10
    model.save_pretrained(folder)
    transformers.AutoProcessor.from_pretrained(source).save_pretrained(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
