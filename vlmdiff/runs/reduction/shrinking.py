"""Delta debugging: the edits to try on a request, in order, keeping each one that still fails."""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from vlmdiff.inputs.conversation import Part, Role, TextPart
from vlmdiff.inputs.decoding import EXTRAS, defaults
from vlmdiff.inputs.images import ImagePart
from vlmdiff.inputs.limits import Limits
from vlmdiff.runs.reduction import edits, stand_ins
from vlmdiff.schema.request import Request

Item = TypeVar("Item")
_PICTURES = ((0, False), (0, True), (1, False), (2, True))
"""Each stand-in to try: a step to add to its seed, and whether it keeps the colour profile."""
_WORD = re.compile(r"[!-~]+\s*|\S\s*|\s+")
"""Outside ASCII each character is a word, because Chinese and Japanese have no spaces."""


class Shrinker:
    def __init__(
        self,
        request: Request,
        blobs: dict[str, bytes],
        fails: Callable[[Request], Awaitable[bool]],
        limits: Limits,
    ) -> None:
        """Generated pictures are added to `blobs`."""
        self.accepted = [request]
        """Each one is smaller than the one before, or holds less of the user's."""
        self._blobs, self._fails, self._limits = blobs, fails, limits
        originals = dict.fromkeys(image.sha256 for image in request.conversation.images())
        self._seeds = {name: seed for seed, name in enumerate(originals)}
        self._pictures: dict[tuple[ImagePart, int, bool], ImagePart] = {}

    @property
    def best(self) -> Request:
        return self.accepted[-1]

    async def shrink(self) -> None:
        # What is private goes first, in a few large steps, in case the trials run out.
        await self._swap_pictures(set(self._seeds), _PICTURES[:1])
        await self._swap_texts(None)
        await self._drop_settings()
        before = None
        while before != self.best:
            before = self.best
            await self._minimise(edits.exchanges(before), partial(edits.with_exchanges, before))
            await self._drop_parts()
            for name in self._seeds:
                await self._swap_pictures({name}, _PICTURES)
            for place, _, _ in edits.places(self.best):
                await self._swap_texts(place)
            await self._drop_settings()
            await self._drop_words()

    async def _attempt(self, request: Request | None) -> bool:
        if request is None or request in self.accepted or not await self._fails(request):
            return False
        self.accepted.append(request)
        return True

    async def _minimise(self, items: Sequence[Item], build: Callable[[list[Item]], Request | None]) -> None:
        """Drop halves, then quarters, and so on down to single items."""
        kept, size = list(items), len(items)
        while size > 1:
            size, start = math.ceil(size / 2), 0
            while start < len(kept):
                rest = kept[:start] + kept[start + size :]
                if await self._attempt(build(rest)):
                    kept = rest
                else:
                    start += size

    async def _drop_parts(self) -> None:
        request = self.best

        def only(kept: list[edits.Place]) -> Request | None:
            return edits.with_parts(request, lambda place, _, part: part if place in kept else None)

        await self._minimise([place for place, _, _ in edits.places(request)], only)

    async def _drop_settings(self) -> None:
        for names in (("tools", "tool_choice"), *((name,) for name in EXTRAS[1:])):
            await self._attempt(edits.with_decoding(self.best, **defaults(*names)))
        await self._attempt(edits.without_reasoning_and_names(self.best))
        await self._attempt(edits.with_decoding(self.best, stop=()))
        await self._minimise(self.best.decoding.stop, self._with_stops)
        if self.best.decoding.json_schema is not None:
            for json_mode in (False, True):
                if await self._attempt(edits.with_decoding(self.best, json_schema=None, json_mode=json_mode)):
                    break
        await self._attempt(edits.without_text_in_fixes(self.best))

    def _with_stops(self, stops: list[str]) -> Request:
        return edits.with_decoding(self.best, stop=tuple(stops))

    async def _swap_pictures(self, names: set[str], choices: Sequence[tuple[int, bool]]) -> None:
        def swap(step: int, keep_profile: bool, _place: edits.Place, _role: Role, part: Part) -> Part:
            if isinstance(part, ImagePart) and part.sha256 in names:
                return self._picture(part, step, keep_profile)
            return part

        for choice in choices:
            swapped = await asyncio.to_thread(edits.with_parts, self.best, partial(swap, *choice))
            if await self._attempt(swapped):
                return

    def _picture(self, image: ImagePart, step: int, keep_profile: bool) -> ImagePart:
        """Different images get different pictures, and a repeated image gets the same one each time."""
        key = (image, step, keep_profile)
        if key not in self._pictures:
            seed = self._seeds[image.sha256] + step * len(self._seeds)
            made = stand_ins.generated(image, self._blobs[image.sha256], seed, keep_profile, self._limits)
            self._pictures[key], blobs = made or (image, {})
            self._blobs.update(blobs)
        return self._pictures[key]

    async def _swap_texts(self, only: edits.Place | None) -> None:
        """Try a short neutral text, and then filler of the same length: in one place, or in all."""
        has_images = any(self.best.conversation.images())

        def swap(short: bool, place: edits.Place, role: Role, part: Part) -> Part:
            if not isinstance(part, TextPart) or only not in (None, place) or not part.text.strip():
                return part
            if short:
                return TextPart(text=stand_ins.short_text(role, has_images))
            neutral = stand_ins.is_neutral(part.text)
            return part if neutral else TextPart(text=stand_ins.filler(len(part.text)))

        if not await self._attempt(edits.with_parts(self.best, partial(swap, True))):
            await self._attempt(edits.with_parts(self.best, partial(swap, False)))

    async def _drop_words(self) -> None:
        """The user's own words go before any filler."""
        texts = [(place, p.text) for place, _, p in edits.places(self.best) if isinstance(p, TextPart)]
        for place, text in sorted(texts, key=lambda found: stand_ins.is_neutral(found[1])):
            if text not in stand_ins.SHORT_TEXTS:
                await self._minimise(_WORD.findall(text), partial(self._with_words, place))

    def _with_words(self, place: edits.Place, words: list[str]) -> Request | None:
        return edits.with_text(self.best, place, "".join(words))
