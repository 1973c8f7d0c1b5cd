"""Other masks, keys and values, put into torch's own call for attention."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ....workers.server import Json
from ..attention import MOST_SCORES, without_flash_attention
from .imitation import Imitation, mechanism
from .parts import Parts
from .rounding import rounder

_ARGUMENTS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal", "scale", "enable_gqa")
Mask = Callable[[Any, Any, Any], Any]
"""From a column of query positions, a row of key positions and what each query sees, to what it is to see."""


class _Attention(TorchFunctionMode):
    def __init__(self, on: Imitation) -> None:
        super().__init__()
        self.on, self.part = on, ""
        self.masks: dict[str, list[Mask]] = {"language": [], "vision": []}
        self.edits: list[Callable[[Json], Json]] = []
        """Of the language model's arguments."""
        self.answer_edits: list[Callable[[Json], Json]] = []
        """The same, for the answer's queries alone: the prompt's do not read the cache."""
        self.own_is_fresh = False
        """An answer's token reads its own key and value from before those edits."""
        on.enter_context(without_flash_attention(on.parts.model, nor_eager=True))
        for part, blocks in (("language", on.parts.layers), ("vision", on.parts.vision_blocks)):
            for block in blocks:
                on.before(block, lambda *_, part=part: setattr(self, "part", part))
                on.after(block, lambda *_: setattr(self, "part", ""))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is not functional.scaled_dot_product_attention:
            return func(*args, **kwargs)
        given = dict(zip(_ARGUMENTS, args, strict=False)) | kwargs
        length = given["query"].shape[-2]
        if self.part == "vision" and self.masks["vision"]:
            return self._attend(given, 0, length)
        if self.part != "language" or not length == given["key"].shape[-2] == self.on.length:
            return func(*args, **kwargs)
        for edit in self.edits:
            given = given | edit(given)
        of_the_prompt = self._attend(given, 0, self.on.prompt_length)
        fresh = given if self.own_is_fresh else None
        for edit in self.answer_edits:
            given = given | edit(given)
        return torch.cat([of_the_prompt, self._attend(given, self.on.prompt_length, length, fresh)], -2)

    def _attend(self, given: Json, first: int, last: int, fresh: Json | None = None) -> Any:
        """From some queries at a time, so that no whole mask is built."""
        query, key, value, own = given["query"], given["key"], given["value"], given.get("attn_mask")
        keys = torch.arange(key.shape[-2], device=query.device)
        options = {name: given[name] for name in ("scale", "enable_gqa") if name in given}
        results = [query.new_empty(*query.shape[:-2], 0, value.shape[-1])]
        rows = max(1, MOST_SCORES // (query.shape[:-2].numel() * len(keys)))
        for start in range(first, last, rows):
            stop = min(start + rows, last)
            queries = torch.arange(start, stop, device=query.device)[:, None]
            sees = (keys <= queries) | (not given.get("is_causal"))
            if own is not None:
                part = own[..., start:stop, :] if own.shape[-2] > 1 else own
                sees = sees & (part if part.dtype == torch.bool else part > torch.finfo(torch.float16).min)
            for mask in self.masks[self.part]:
                sees = mask(queries, keys, sees)
            read = [key, value]
            if fresh:
                own_only = (queries == keys[start:stop]).expand(*sees.shape[:-1], -1)
                sees = torch.cat([sees & (keys != queries), own_only], -1)
                read = [torch.cat([given[n], fresh[n][..., start:stop, :]], -2) for n in ("key", "value")]
            attend = functional.scaled_dot_product_attention
            results.append(attend(query[..., start:stop, :], read[0], read[1], sees, **options))
        return torch.cat(results, -2)


def _can_see_in(parts: Parts) -> bool:
    uses_it = getattr(parts.config, "_attn_implementation", None) == "sdpa"
    return bool(parts.layers) and (uses_it or getattr(parts.model, "_supports_sdpa", False))


def _mask(on: Imitation, mask: Mask) -> None:
    on.mode(_Attention).masks["language"].append(mask)


@mechanism(lambda parts: _can_see_in(parts) and parts.image_token_ids)
def image_sees_ahead(on: Imitation) -> None:
    def within_each_image(queries: Any, keys: Any, sees: Any) -> Any:
        in_image = on.in_image.to(keys.device)
        image = (~in_image).cumsum(0)
        return sees | (in_image[queries] & in_image[keys] & (image[queries] == image[keys]))

    _mask(on, within_each_image)


@mechanism(_can_see_in)
def causal_throughout(on: Imitation) -> None:
    _mask(on, lambda queries, keys, sees: sees & (keys <= queries))


@mechanism(_can_see_in)
def prompt_sees_ahead(on: Imitation) -> None:
    _mask(on, lambda queries, keys, sees: sees | ((queries < on.prompt_length) & (keys < on.prompt_length)))


@mechanism(_can_see_in)
def window(on: Imitation, size: str) -> None:
    if (tokens := int(size)) < 1:
        raise ValueError(size)
    _mask(on, lambda queries, keys, sees: sees & (queries - keys < tokens))


@mechanism(lambda parts: _can_see_in(parts) and getattr(parts.config, "sliding_window", None))
def no_window(on: Imitation) -> None:
    _mask(on, lambda queries, keys, sees: sees | (keys <= queries))


@mechanism(lambda parts: _can_see_in(parts) and parts.vision_blocks)
def causal_vision(on: Imitation) -> None:
    on.changes_sight = True
    on.mode(_Attention).masks["vision"].append(lambda queries, keys, sees: sees & (keys <= queries))


def _has_vision_windows(parts: Parts) -> bool:
    return any("cu_seqlens" in inspect.signature(block.forward).parameters for block in parts.vision_blocks)


@mechanism(_has_vision_windows)
def no_vision_windows(on: Imitation) -> None:
    def whole(args: tuple[Any, ...], kwargs: Json) -> Any:
        bounds = kwargs.get("cu_seqlens")
        return None if bounds is None else (args, kwargs | {"cu_seqlens": bounds[[0, -1]]})

    on.changes_sight = True
    on.enter_context(without_flash_attention(on.parts.model))
    for block in on.parts.vision_blocks:
        on.before(block, whole)


@mechanism(_can_see_in)
def coarse_cache(on: Imitation, form: str, group: str, readers: str, dtype: str) -> None:
    """The `readers` of the rounded values are `all` tokens, those of the `answer`, or only `later` ones."""
    mode, rounded = on.mode(_Attention), rounder(form, group, dtype)
    edits = {"all": mode.edits, "answer": mode.answer_edits, "later": mode.answer_edits}[readers]
    mode.own_is_fresh |= readers == "later"
    edits.append(lambda given: {name: rounded(given[name]) for name in ("key", "value")})


@mechanism(_can_see_in)
def attention_scale(on: Imitation, rule: str) -> None:
    rules: dict[str, Callable[[int, int], float]] = {
        "none": lambda heads, size: 1.0,
        "head": lambda heads, size: size**-0.5,
        "twice": lambda heads, size: 1 / size,
        "hidden": lambda heads, size: (heads * size) ** -0.5,
    }
    scale = rules[rule]
    on.mode(_Attention).edits.append(
        lambda given: {"scale": scale(given["query"].shape[-3], given["query"].shape[-1])}
    )


@mechanism(
    lambda parts: _can_see_in(parts) and [hasattr(one, "inv_freq") for one in parts.rotaries] == [True]
)
def rope_pairs(on: Imitation) -> None:
    """Neighbours turn together, as in GPT-J, in a model that pairs the two halves of a head."""
    tables: list[Any] = []
    on.after(on.parts.rotaries[0], lambda _, output: tables.append(output))

    def turned_anew(given: Json) -> Json:
        if not isinstance(tables[-1], tuple) or tables[-1][0].ndim != 3:
            return {}
        cos, sin = (table[:, None].chunk(2, -1)[0] for table in tables[-1])
        size, edited = 2 * cos.shape[-1], {}
        for name in ("query", "key"):
            first, second = given[name][..., :size].chunk(2, -1)
            plain = torch.cat([first * cos + second * sin, second * cos - first * sin], -1)
            even, odd = (plain / (cos**2 + sin**2).repeat(1, 1, 1, 2)).unflatten(-1, (-1, 2)).unbind(-1)
            pairs = [even * cos - odd * sin, odd * cos + even * sin, given[name][..., size:]]
            edited[name] = torch.cat(pairs, -1).to(given[name].dtype)
        return edited

    on.mode(_Attention).edits.append(turned_anew)
