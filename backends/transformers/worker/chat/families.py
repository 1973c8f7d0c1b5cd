"""How each family's `chat` is called, as its model card does it. A family is known by `chat`'s parameters."""

import base64
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from ....workers.server import Json, Refused, content_parts
from .tiling import IMAGENET, tiles_of

_CLIP = {"image_mean": (0.48145466, 0.4578275, 0.40821073), "image_std": (0.26862954, 0.26130258, 0.27577711)}


@dataclass(frozen=True)
class Dialogue:
    system: str | None
    turns: list[list[str | Path]]
    """The user's and the assistant's by turns, from the user's first to the user's last."""

    @classmethod
    def read(cls, messages: list[Json], folder: Path) -> "Dialogue":
        """Each image is written to `folder`, with its own bytes."""
        files = (folder / str(number) for number in range(len(content_parts(messages, "image_url"))))

        def part(given: Json) -> str | Path:
            if given["type"] == "text":
                return str(given["text"])
            (file := next(files)).write_bytes(base64.b64decode(given["image_url"]["url"].partition(",")[2]))
            return file

        if content_parts(messages, "video_url") or any("tool_calls" in message for message in messages):
            raise Refused("This model's own chat method takes neither videos nor tool calls.")
        system = messages[:1] if messages[0]["role"] == "system" else []
        spoken = messages[len(system) :]
        roles = [message["role"] for message in spoken]
        others = [message for message in messages if message["role"] != "user"]
        if roles != ["user", "assistant"] * (len(roles) // 2) + ["user"] or content_parts(
            others, "image_url"
        ):
            raise Refused(
                "This model's own chat method takes user and assistant messages by turns, with the user's "
                "first and last, and images in the user's only."
            )
        contents = (message["content"] for message in spoken)
        return cls(
            "".join(part["text"] for part in content_parts(system, "text")) if system else None,
            [[content] if isinstance(content, str) else list(map(part, content)) for content in contents],
        )

    @property
    def files(self) -> list[Path]:
        return [part for turn in self.turns for part in turn if isinstance(part, Path)]

    def as_text(self, image: Callable[[Path], str]) -> tuple[str, list[tuple[str, str]]]:
        """The question, and the history as pairs."""
        *earlier, last = ("".join(p if isinstance(p, str) else image(p) for p in turn) for turn in self.turns)
        return last, list(zip(earlier[::2], earlier[1::2], strict=True))

    def system_as(self, parameter: str) -> Json:
        return {} if self.system is None else {parameter: self.system}


def _opened(file: Path) -> Image.Image:
    return Image.open(file).convert("RGB")


class Family:
    title: str
    parameters: set[str]
    """Those of `chat` that tell this family from the others."""
    language_model = ""
    """The attribute that holds it, unless it is the model itself."""
    tower: str
    placeholder: str
    """What marks an image in the text that `chat` is given."""
    filler: str | None = None
    """The token at an image's positions. None is the tokenizer's unknown token."""
    embeds = True
    """Whether the language model is given embeddings, and not IDs."""
    options: tuple[str, ...] = ()
    """The `processor` options that it reads."""
    normalisation: Json

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model, self.tokenizer = model, tokenizer

    def ask(self, dialogue: Dialogue, options: Json, dtype: torch.dtype, tiles: int | None) -> Any:
        """What `chat` returns. `tiles` is how many another engine made, when they will replace our own."""
        raise NotImplementedError

    def other_ends(self) -> list[int]:
        """End tokens that `chat` does not pass as `eos_token_id`."""
        return []

    def image_positions(self, ids: list[int]) -> list[bool]:
        """For a prompt that reaches the language model as IDs."""
        return [False] * len(ids)


class InternVL(Family):
    title, parameters = "InternVL-Chat", {"pixel_values", "question"}
    language_model, tower, placeholder, filler = "language_model", "vision_model", "<image>", "<IMG_CONTEXT>"
    options, normalisation = ("min_dynamic_patch", "max_dynamic_patch", "use_thumbnail"), IMAGENET

    def ask(self, dialogue: Dialogue, options: Json, dtype: torch.dtype, tiles: int | None) -> Any:
        model, config = self.model, self.model.config.to_dict() | options
        images = [tiles_of(_opened(file), config) for file in dialogue.files]
        counts, pixels = [len(image) for image in images], torch.cat(images) if images else None
        if pixels is not None and tiles and tiles != len(pixels) and tiles >= len(images):
            counts = [tiles - len(images) + 1] + [1] * (
                len(images) - 1
            )  # that engine's IDs say whose they are
            pixels = pixels.new_ones(tiles, *pixels.shape[1:])
        question, history = dialogue.as_text(lambda _: "<image>\n")
        default = getattr(model, "system_message", None)
        if dialogue.system is not None and default is None:
            raise Refused("This version of InternVL-Chat takes no system message.")
        model.system_message = default if dialogue.system is None else dialogue.system
        try:
            return model.chat(
                self.tokenizer,
                None if pixels is None else pixels.to(model.device, dtype),
                question,
                {},
                history=history or None,
                **({"num_patches_list": counts} if len(counts) > 1 else {}),
            )
        finally:
            model.system_message = default


class XComposer2(Family):
    title, parameters = "InternLM-XComposer2", {"query", "image", "meta_instruction"}
    tower, placeholder, normalisation = "vit", "<ImageHere>", _CLIP

    def ask(self, dialogue: Dialogue, options: Json, dtype: torch.dtype, tiles: int | None) -> Any:
        images = [self.model.vis_processor(_opened(file)) for file in dialogue.files]
        query, history = dialogue.as_text(lambda _: self.placeholder)
        image = torch.stack(images).to(self.model.device, dtype) if images else None
        system = dialogue.system_as("meta_instruction")
        return self.model.chat(self.tokenizer, query=query, image=image, history=history, **system)


class MiniCPMV(Family):
    title, parameters = "MiniCPM-V", {"msgs", "system_prompt"}
    language_model, tower, placeholder = "llm", "vpm", "<image>"
    options, normalisation = ("max_slice_nums", "use_image_id"), {"image_mean": 0.5, "image_std": 0.5}

    def ask(self, dialogue: Dialogue, options: Json, dtype: torch.dtype, tiles: int | None) -> Any:
        messages = [
            {
                "role": "assistant" if at % 2 else "user",
                "content": [part if isinstance(part, str) else _opened(part) for part in turn],
            }
            for at, turn in enumerate(dialogue.turns)
        ]
        given = dialogue.system_as("system_prompt") | options
        return self.model.chat(image=None, msgs=messages, tokenizer=self.tokenizer, **given)


class QwenVL(Family):
    """Its prompt spells each image's path, which the model opens. So a user's `<img>` must never reach it."""

    title, parameters = "Qwen-VL", {"query", "system", "history"}
    tower, placeholder, filler, normalisation = "transformer.visual", "<img>", "<imgpad>", _CLIP
    embeds = False

    def ask(self, dialogue: Dialogue, options: Json, dtype: torch.dtype, tiles: int | None) -> Any:
        query, history = dialogue.as_text(lambda file: f"Picture {int(file.name) + 1}: <img>{file}</img>\n")
        return self.model.chat(self.tokenizer, query=query, history=history, **dialogue.system_as("system"))

    def other_ends(self) -> list[int]:
        return list(self.tokenizer.convert_tokens_to_ids(["<|im_end|>", "<|im_start|>"]))

    def image_positions(self, ids: list[int]) -> list[bool]:
        start, inside, positions = self.model.config.visual["image_start_id"], False, []
        for token in ids:
            inside = inside and token != start + 1
            positions.append(inside)
            inside = inside or token == start
        return positions


FAMILIES = (InternVL, XComposer2, MiniCPMV, QwenVL)


def family_of(model: Any, tokenizer: Any) -> Family:
    parameters = set(inspect.signature(model.chat).parameters)
    for family in FAMILIES:
        has_tower = family.tower in dict(model.named_modules())
        if family.parameters <= parameters and has_tower and "hd_num" not in parameters:
            return family(model, tokenizer)
    *others, last = (family.title for family in FAMILIES)
    raise Refused(
        f"Its chat method is not that of {', '.join(others)} or {last}. Call it from a script backend."
    )
