"""LoRA adapters for the toy, saved by PEFT itself."""

import peft
import torch
import transformers

from tests.support.toy import toy_folder

LANGUAGE, VISION = ["q_proj", "v_proj"], ["qkv"]


def build(folder, targets=LANGUAGE, base=None, strength=0.05, **options):
    model = transformers.AutoModelForImageTextToText.from_pretrained(base or toy_folder(), dtype="float32")
    torch.manual_seed(0)
    tuned = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=8, target_modules=targets, **options))
    for name, weight in tuned.named_parameters():
        if "lora_B" in name or "modules_to_save" in name:
            weight.data += strength * torch.randn_like(weight)
    tuned.save_pretrained(folder)
    return folder
