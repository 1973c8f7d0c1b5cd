"""A correct engine for the toy. A fault overrides one of its stages."""

import base64
import io
from dataclasses import dataclass, field
from typing import Any

import torch
from PIL import Image, ImageOps

from benchmarks.bug_reports.own_engine import toy
from benchmarks.bug_reports.own_engine.choosing import Grammar, penalise, pick
from benchmarks.bug_reports.own_engine.network import Cache, Network
from benchmarks.bug_reports.own_engine.settings import Settings, read_settings
from benchmarks.bug_reports.own_engine.toy import Json, Tensor

Grid = list[int]


@dataclass
class Answer:
    prompt: str
    prompt_ids: list[int]
    pixels: list[Tensor]
    grids: list[Grid]
    image_options: Json
    ids: list[int] = field(default_factory=list)
    logprobs: list[Tensor] = field(default_factory=list)
    scores: list[Tensor] = field(default_factory=list)
    """What each token was chosen from, after penalties."""
    texts: list[str] = field(default_factory=list)
    """The text so far, after each token."""
    finish: str = "length"
    stopped_by: str | int | None = None

    @property
    def text(self) -> str:
        return self.texts[-1]


def parts(message: Json) -> list[Json]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def is_image(part: Json) -> bool:
    return bool(part["type"] == "image_url")


class Engine(Network):
    template: str | None = None

    def __init__(self, dtype: str = "bfloat16", kernel: str = "fused", chunk: int = toy.CONTEXT) -> None:
        super().__init__(dtype, kernel)
        self.chunk, self.tokenizer = chunk, toy.processor().tokenizer

    def settle(self, settings: Settings) -> Settings:
        return settings

    def arrange(self, messages: list[Json]) -> list[Json]:
        return messages

    def render(self, messages: list[Json], template: str | None) -> str:
        options = {"chat_template": template or self.template, "add_generation_prompt": True}
        return str(self.tokenizer.apply_chat_template(messages, tokenize=False, **options))

    def load(self, image: Image.Image) -> Image.Image:
        return ImageOps.exif_transpose(image).convert("RGB")

    def image_options(self, asked: Json) -> Json:
        size = dict(toy.processor().image_processor.size) | asked.get("size", {})
        limits = {"shortest_edge": asked.get("min_pixels"), "longest_edge": asked.get("max_pixels")}
        rest = {name: value for name, value in asked.items() if name not in ("min_pixels", "max_pixels")}
        return rest | {"size": {name: value or size[name] for name, value in limits.items()}}

    def cut_up(self, image: Image.Image, options: Json) -> tuple[Tensor, Grid]:
        image.info.clear()  # the processor would put a leftover transparent colour on white
        made = toy.processor().image_processor(images=[image], return_tensors="pt", **options)
        return made["pixel_values"], made["image_grid_thw"][0].tolist()

    def tokenize(self, prompt: str) -> list[int]:
        return list(self.tokenizer.encode(prompt, add_special_tokens=False))

    def fit(self, ids: list[int]) -> list[int]:
        """The IDs, with image tokens expanded, that the model is given."""
        return ids

    def inputs(self, answer: Answer) -> tuple[Tensor, Tensor]:
        """The prompt's embeddings and positions. If image tokens were cut, the last ones are left."""
        ids, x = answer.prompt_ids, self.embed(answer.prompt_ids)
        slots = [at for at, token in enumerate(ids) if token == toy.IMAGE]
        if slots:
            seen = [self.see(p, g[1], g[2]) for p, g in zip(answer.pixels, answer.grids, strict=True)]
            x[slots] = torch.cat(seen)[-len(slots) :]
        cells = [(r, c) for _, h, w in answer.grids for r in range(h // 2) for c in range(w // 2)]
        cell_at = dict(zip(reversed(slots), reversed(cells), strict=False))
        positions, start, free = [], 0, 0
        for at in range(len(ids)):
            row, column = cell_at.get(at, (0, 0))
            if (row, column) == (0, 0) or at - 1 not in cell_at:
                start = free
            positions.append((start, start + row, start + column))
            free = max(free, start + max(row, column) + 1)
        return x, torch.tensor(positions)

    def visible(self, ids: list[int]) -> Tensor:
        return torch.ones(len(ids), len(ids), dtype=torch.bool).tril()

    def next_position(self, positions: Tensor, written: int) -> int:
        return int(positions.max()) + written

    def ends(self, settings: Settings) -> list[int]:
        return settings.stop_token_ids + ([] if settings.ignore_eos else [toy.END])

    def detokenize(self, ids: list[int], settings: Settings) -> str:
        return str(self.tokenizer.decode(ids, skip_special_tokens=settings.skip_special_tokens))

    def find_stop(self, text: str, ids: list[int], settings: Settings) -> tuple[int, str] | None:
        """Where to cut the text, and for which stop string."""
        return min(((text.index(stop), stop) for stop in settings.stop if stop in text), default=None)

    def prepare(self, messages: list[Json], settings: Settings) -> Answer:
        urls = [part["image_url"]["url"] for m in messages for part in parts(m) if is_image(part)]
        files = [io.BytesIO(base64.b64decode(url.partition(",")[2])) for url in urls]
        options = self.image_options(settings.processor)
        images = [self.cut_up(self.load(Image.open(file)), options) for file in files]
        prompt = self.render(messages, settings.chat_template)
        short, grids = self.tokenize(prompt), [grid for _, grid in images]
        if short.count(toy.IMAGE) != len(images):
            raise ValueError("The prompt's placeholders do not match its images.")
        counts = (rows * columns // 4 for _, rows, columns in grids)
        ids = [token for token in short for _ in range(next(counts) if token == toy.IMAGE else 1)]
        return Answer(prompt, self.fit(ids), [pixels for pixels, _ in images], grids, options)

    def answer(self, body: Json) -> Answer:
        settings = self.settle(read_settings(body))
        answer = self.prepare(self.arrange(body["messages"]), settings)
        if len(answer.prompt_ids) >= toy.CONTEXT:
            raise ValueError(f"The prompt is longer than the context of {toy.CONTEXT} tokens.")
        with torch.inference_mode():
            self._write(answer, settings)
        return answer

    def _write(self, answer: Answer, settings: Settings) -> None:
        (x, positions), visible = self.inputs(answer), self.visible(answer.prompt_ids)
        cache: Cache = {}
        for start in range(0, len(x), self.chunk):
            span = slice(start, start + self.chunk)
            logits = self.read(x[span], positions[span], visible[span, : span.stop], cache)
        grammar = None if settings.json_schema is None else Grammar(settings.json_schema)
        dice: Any = torch.Generator().manual_seed(settings.seed)
        for written in range(1, min(settings.max_tokens, toy.CONTEXT - len(x)) + 1):
            scores = penalise(logits, answer.prompt_ids, answer.ids, settings)
            answer.scores.append(grammar.restrict(scores, answer.ids) if grammar else scores)
            answer.logprobs.append(logits.log_softmax(-1))
            answer.ids.append(pick(answer.scores[-1], settings, dice))
            if self._finished(answer, settings):
                answer.finish = "stop"
                return
            position = torch.full((1, 3), self.next_position(positions, written))
            everything = torch.ones(1, len(x) + written, dtype=torch.bool)
            logits = self.read(self.embed(answer.ids[-1:]), position, everything, cache)

    def _finished(self, answer: Answer, settings: Settings) -> bool:
        last = answer.ids[-1]
        ended = last in self.ends(settings)
        text = self.detokenize(answer.ids[:-1] if ended else answer.ids, settings)
        if found := self.find_stop(text, answer.ids, settings):
            text, answer.stopped_by = text[: found[0]], found[1]
        elif ended and last in settings.stop_token_ids:
            answer.stopped_by = last
        answer.texts.append(text)
        return ended or found is not None
