"""Any image-text-to-text model, through transformers' own `generate`."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Any

import torch
import transformers

from ...workers.server import Channel, Json, Refused, Report
from ...workers.text_stream import TextStream
from .decoding import generation_config, logits_processors
from .inputs import InputMaker, Inputs
from .replay import FeatureCache, replay, step

_TOKEN_SETTINGS = ("bos_token_id", "pad_token_id", "decoder_start_token_id", "forced_bos_token_id")


def load(settings: Json, report: Report) -> "TransformersEngine":
    name = settings["model"]
    source = {key: settings[key] for key in ("revision", "trust_remote_code")}
    options = {"dtype": settings["dtype"], "device_map": _device(settings["device"])}
    if settings["attention"]:
        options["attn_implementation"] = settings["attention"]
    if settings["memory_share"] and torch.cuda.is_available():
        for device in range(torch.cuda.device_count()):
            torch.cuda.set_per_process_memory_fraction(float(settings["memory_share"]), device)
    report(f"Loading {name}")
    processor = transformers.AutoProcessor.from_pretrained(name, **source)
    if not hasattr(processor, "image_processor"):
        raise Refused(f"For transformers, {name} is not a vision-language model with a processor.")
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        name, **source, **{**options, **settings["options"]}
    )
    return TransformersEngine(model.eval(), processor, settings)


def _device(device: str) -> str:
    if device != "auto":
        return device
    if torch.cuda.is_available():
        return "auto" if torch.cuda.device_count() > 1 else "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


class TransformersEngine:
    def __init__(self, model: Any, processor: Any, settings: Json) -> None:
        self.model, self.tokenizer = model, processor.tokenizer
        image_token = getattr(model.config, "image_token_id", getattr(processor, "image_token_id", None))
        image_tokens = [] if image_token is None else [image_token]
        self.inputs = InputMaker(processor, settings["processor"], image_tokens)
        self.features = FeatureCache(model)
        self.context = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 2**31

        # Keep generation_config.json's tokens only: `generate` fills every unset value from it.
        shipped = model.generation_config
        ends = shipped.eos_token_id
        self.end_ids = [ends] if isinstance(ends, int) else list(ends or ())
        model.generation_config = transformers.GenerationConfig(
            **{name: getattr(shipped, name, None) for name in _TOKEN_SETTINGS}
        )

        self._lock = threading.Lock()
        self._channel: Channel | None = None
        self._logits: Any = None
        model.register_forward_hook(lambda _m, _in, output: setattr(self, "_logits", output.logits[0, -1]))
        for layers in (module for module in model.modules() if isinstance(module, torch.nn.ModuleList)):
            for layer in layers:  # so that a long vision pass or prompt can be cancelled too
                layer.register_forward_pre_hook(lambda *_: self._channel and self._channel.check())
        self.info = {
            "engine": "transformers",
            "version": transformers.__version__,
            "model": settings["model"],
            "revision": settings["revision"],
            "dtype": str(model.dtype).removeprefix("torch."),
            "device": str(model.device),
            "libraries": {name: metadata.version(name) for name in ("torch", "tokenizers", "pillow")}
            | {"attention": str(model.config._attn_implementation)},
        }

    @contextmanager
    def _model_for(self, channel: Channel) -> Iterator[None]:
        with self._lock, torch.inference_mode():
            channel.check()
            self._channel = channel
            try:
                yield
            finally:
                self._channel = self._logits = None

    def _on_device(self, inputs: Inputs) -> Json:
        if len(inputs.ids) >= self.context:
            raise Refused(
                f"The prompt has {len(inputs.ids):,} tokens and the model's context holds {self.context:,}. "
                "Shorten the conversation, or use fewer or smaller images."
            )
        return dict(transformers.BatchFeature(inputs.tensors).to(self.model.device, dtype=self.model.dtype))

    def prepare(self, job: Json, channel: Channel) -> None:
        with self._model_for(channel):
            inputs = self.inputs.make(job)
        channel.send(evidence=self.inputs.prompt_evidence(inputs) | self.inputs.pixel_evidence(inputs))

    def score(self, job: Json, channel: Channel) -> None:
        with self._model_for(channel):
            channel.send(
                scored=replay(self.model, self.features, self._on_device(self.inputs.make(job)), job)
            )

    def generate(self, job: Json, channel: Channel) -> None:
        with self._model_for(channel):
            inputs = self.inputs.make(job)
            channel.send(evidence={"engine": self.info, **self.inputs.prompt_evidence(inputs)})
            self._answer(job, inputs, channel)
        channel.send(evidence=self.inputs.pixel_evidence(inputs))

    def _answer(self, job: Json, inputs: Inputs, channel: Channel) -> None:
        decoding, tensors = job["decoding"], self._on_device(inputs)
        own_ends = [] if job["ignore_eos"] else self.end_ids
        ends = own_ends + decoding["stop_token_ids"]
        config = generation_config(decoding, ends, self.context - len(inputs.ids))
        channel.send(
            evidence={"settings": decoding | {"max_tokens": config.max_new_tokens, "stop_token_ids": ends}}
        )
        answer: list[int] = []
        text = TextStream(decoding["stop"])

        def after_each_token(ids: Any, *_: Any, **__: Any) -> Any:
            token, new = int(ids[0, -1]), ""
            answer.append(token)
            if token not in ends:
                new = text.advance(
                    self.tokenizer.decode(answer, skip_special_tokens=decoding["skip_special_tokens"])
                )
            steps = [step(self._logits.float().log_softmax(-1), token)]
            channel.send(delta={"text": new, "token_ids": [token], "steps": steps})
            return torch.tensor([text.stopped_by is not None], device=ids.device)

        torch.manual_seed(decoding["seed"])
        self.model.generate(
            **tensors,
            generation_config=config,
            logits_processor=transformers.LogitsProcessorList(
                logits_processors(decoding, self.tokenizer, self.end_ids, answer)
            ),
            stopping_criteria=transformers.StoppingCriteriaList([after_each_token]),
        )
        channel.send(delta={"text": text.flush()})
        by_token = answer[-1] in ends
        channel.send(
            evidence={
                "text": text.text,
                "finish_reason": "stop" if by_token or text.stopped_by else "length",
                "stop_reason": answer[-1] if by_token and answer[-1] not in own_ends else text.stopped_by,
                "completion_token_count": len(answer),
            }
        )
