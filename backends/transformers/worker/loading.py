"""Loading a checkpoint's parts, with transformers' classes or with the code that comes with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from packaging.version import Version

from ...workers.adapters import TOKENIZER, adapter_of
from ...workers.server import Json, Refused
from . import fine_tune

_STANDARD = "AutoModelForImageTextToText"
_OWN_CLASSES = (_STANDARD, "AutoModelForCausalLM", "AutoModel")


class Checkpoint:
    def __init__(self, settings: Json) -> None:
        self._settings, self._name = settings, settings["model"]
        self.adapter, revision = adapter_of(self._name, settings["revision"]), settings["revision"]
        if self.adapter:
            self._name, revision = self.adapter.base
        self._trust = {"trust_remote_code": settings["trust_remote_code"]}
        self._source = self._trust | {"revision": revision}
        try:
            stated, _ = transformers.PretrainedConfig.get_config_dict(self._name, revision=revision)
        except OSError as error:
            if self.adapter is None:
                raise
            raise Refused(
                f"{settings['model']} is an adapter for {self._name}, which cannot be read. Check "
                "base_model_name_or_path in its adapter_config.json, and your access to that model."
            ) from error
        self._stated = stated
        self.notes: list[str] = []
        own = [name for name in _OWN_CLASSES if name in stated.get("auto_map", {})]
        built_in = getattr(
            transformers.models.auto.modeling_auto, "MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES", {}
        )
        self.has_own_code = bool(own) and stated.get("model_type") not in built_in
        self._class = own[0] if self.has_own_code else _STANDARD
        self.is_standard = self._class == _STANDARD
        if self.has_own_code and not settings["trust_remote_code"]:
            raise Refused(f"{self._name} runs its own code, which needs trust_remote_code=True.")

    def config(self) -> Any:
        return transformers.AutoConfig.from_pretrained(self._name, **self._source)

    def tokenizer(self) -> Any:
        if self.adapter and self.adapter.has(TOKENIZER):
            return transformers.AutoTokenizer.from_pretrained(self.adapter.folder(), **self._trust)
        return transformers.AutoTokenizer.from_pretrained(self._name, **self._source)

    def processor(self) -> Any:
        if not (self.is_standard or self._settings.get("weights", True)):
            raise Refused(f"{self._name} builds its prompt in its own model code, so it needs its weights.")
        processor = transformers.AutoProcessor.from_pretrained(self._name, **self._source)
        if not hasattr(processor, "image_processor"):
            raise Refused(f"For transformers, {self._name} is not a vision-language model with a processor.")
        return fine_tune.with_its_files(self.adapter, processor, self._trust) if self.adapter else processor

    def model(self) -> Any:
        settings = self._settings
        if self.adapter:
            fine_tune.check(self.adapter)
        dtype_option = "dtype" if Version(transformers.__version__) >= Version("4.56") else "torch_dtype"
        options = {
            dtype_option: getattr(torch, settings["dtype"], "auto"),
            "device_map": _device(settings["device"]),
        }
        if settings["attention"]:
            options["attn_implementation"] = settings["attention"]
        if settings["memory_share"] and torch.cuda.is_available():
            for device in range(torch.cuda.device_count()):
                torch.cuda.set_per_process_memory_fraction(float(settings["memory_share"]), device)
        options |= self._awq_options() | settings["options"] | {"output_loading_info": True}
        with _flash_attention_optional():
            model, loaded = getattr(transformers, self._class).from_pretrained(
                self._name, **self._source, **options
            )
        if missing := sorted(dict(model.named_parameters()).keys() & set(loaded["missing_keys"])):
            self.notes.append(
                f"The checkpoint lacks {len(missing):,} of this model's tensors, such as {missing[0]}, so "
                "transformers made them up. Its answers may be the wrong ones."
            )
        if self.adapter:
            self.notes += fine_tune.apply(self.adapter, model)
        return model.eval()

    def _awq_options(self) -> Json:
        """AWQ names the modules that it left alone by a part of their path, and transformers by its start.

        Left as it is, a vision tower named `visual` is taken for a quantised one, and gets random weights.
        """
        quantization = self._stated.get("quantization_config") or {}
        if quantization.get("quant_method") != "awq" or not quantization.get("modules_to_not_convert"):
            return {}
        config, names = self.config(), quantization["modules_to_not_convert"]
        anywhere = [*names, *(rf".*\.{name}" for name in names)]
        config.quantization_config = quantization | {"modules_to_not_convert": anywhere}
        return {"config": config}


@contextmanager
def _flash_attention_optional() -> Iterator[None]:
    """Older releases demand each package that a model's code imports, even one that it can do without."""
    modules = transformers.dynamic_module_utils
    imports_of = modules.get_imports
    modules.get_imports = lambda file: [name for name in imports_of(file) if name != "flash_attn"]
    try:
        yield
    finally:
        modules.get_imports = imports_of


def _device(device: str) -> str:
    if device != "auto":
        return device
    if torch.cuda.is_available():
        return "auto" if torch.cuda.device_count() > 1 else "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"
