"""From messages to the model's input tensors, by transformers' own template, loader and processor."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import processing_utils
from transformers.image_utils import load_image

from ...workers.pixels import decode_pixels, encode_pixels
from ...workers.server import Json, Refused, content_parts


@dataclass
class Inputs:
    prompt: str
    tensors: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    ignored_options: list[str] = field(default_factory=list)

    @property
    def ids(self) -> list[int]:
        return list(self.tensors["input_ids"][0].tolist())


class InputMaker:
    def __init__(self, processor: Any, options: Json, image_token_ids: list[int]) -> None:
        self.processor, self.options, self.image_token_ids = processor, options, image_token_ids
        self.image_config = processor.image_processor.to_dict()

    def make(self, job: Json) -> Inputs:
        prompt = job.get("prompt") or self._render(job)
        notes: list[str] = []
        texts = (part["text"] for part in content_parts(job["messages"], "text"))
        placeholder = getattr(self.processor, "image_token", None)
        if isinstance(placeholder, str) and any(placeholder in text for text in texts):
            raise Refused(
                f"The text contains {placeholder}, this model's own image placeholder, which transformers "
                "cannot tell from an image. Remove it, and attach the image in its place."
            )
        options = {**self.options, **job["processor"]}
        bos = self.processor.tokenizer.bos_token
        if bos and prompt.startswith(bos):  # as apply_chat_template does when it tokenizes
            options.setdefault("add_special_tokens", False)
        parts = content_parts(job["messages"], "image_url")
        images = [self._load(part["image_url"]["url"], notes) for part in parts]
        with _ignored_options() as ignored:
            batch = self.processor(
                text=prompt, images=[images] if images else None, return_tensors="pt", **options
            )
        tensors = dict(batch)
        if job.get("prompt_token_ids"):
            self._replace_ids(tensors, job["prompt_token_ids"])
        if job.get("pixels"):
            self._replace_pixels(tensors, job["pixels"])
        return Inputs(prompt, tensors, notes, ignored)

    def _render(self, job: Json) -> str:
        # Rendering apart from processing: done in one call, an empty system message raises.
        def plain(content: Any) -> Any:
            if isinstance(content, str):
                return content
            return [{"type": "image"} if part["type"] == "image_url" else part for part in content]

        messages = [{"role": m["role"], "content": plain(m["content"])} for m in job["messages"]]
        return str(
            self.processor.apply_chat_template(
                messages, chat_template=job["chat_template"], add_generation_prompt=True, tokenize=False
            )
        )

    def _load(self, url: str, notes: list[str]) -> Any:
        try:
            image = self.processor.image_processor.fetch_images(url)
            if not torch.is_tensor(image) or (image.ndim == 3 and image.dtype == torch.uint8):
                return image
            problem = "gave several frames" if image.ndim != 3 else "gave more than 8 bits a channel"
        except (RuntimeError, ValueError):
            problem = "cannot read it"
        notes.append(
            f"For an {url[5 : url.index(';')]} file the processor's default loader {problem}, "
            "so transformers.image_utils.load_image read it."
        )
        return load_image(url)

    def _replace_ids(self, tensors: dict[str, Any], token_ids: list[int]) -> None:
        ids = tensors["input_ids"] = torch.tensor([token_ids])
        tensors["attention_mask"] = torch.ones_like(ids)
        for name in ("token_type_ids", "mm_token_type_ids"):
            if name in tensors:
                tensors[name] = torch.isin(ids, torch.tensor(self.image_token_ids)).long()

    def _replace_pixels(self, tensors: dict[str, Any], pixels: Json) -> None:
        values, grids = decode_pixels(pixels, self.image_config)
        given, computed = torch.from_numpy(values), tensors.get("pixel_values")
        if grids:
            tensors["image_grid_thw"] = torch.tensor(grids)
        elif computed is not None and computed.numel() == given.numel():
            given = given.reshape(computed.shape)
        elif computed is not None and computed.ndim == 5:
            given = given[None]
            tensors.pop("pixel_attention_mask", None)
        tensors["pixel_values"] = given

    def prompt_evidence(self, inputs: Inputs) -> Json:
        unread = {"how": "unsupported", "note": f"This processor has no {', '.join(inputs.ignored_options)}."}
        return {
            "support": {"processor": unread} if inputs.ignored_options else {},
            "prompt": inputs.prompt,
            "prompt_token_ids": inputs.ids,
            "prompt_token_count": len(inputs.ids),
            "image_token_ids": self.image_token_ids,
            "notes": inputs.notes,
        }

    def pixel_evidence(self, inputs: Inputs) -> Json:
        values, grids = inputs.tensors.get("pixel_values"), inputs.tensors.get("image_grid_thw")
        if values is None or not torch.is_tensor(values):
            return {}
        dtype = str(values.dtype).removeprefix("torch.")
        grid = None if grids is None else grids.tolist()
        return {"pixels": encode_pixels([values.float().numpy()], dtype, grid, self.image_config)}


@contextmanager
def _ignored_options() -> Iterator[list[str]]:
    """A processor tells of an option that it does not have only in the log, and only the first time."""
    ignored: list[str] = []
    logger, warn = processing_utils.logger, processing_utils.logger.warning_once

    def listen(message: object, *args: Any, **kwargs: Any) -> None:
        ignored.extend(re.findall(r"argument `(.+?)` is not a valid", str(message)))
        warn(message, *args, **kwargs)

    logger.warning_once = listen
    try:
        yield ignored
    finally:
        logger.warning_once = warn
