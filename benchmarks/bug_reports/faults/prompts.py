"""Faults in the prompt's text, the order of its parts, its tokens and its length."""

import re

from benchmarks.bug_reports.bodies import (
    BRIEF,
    COLOUR,
    DESCRIBE,
    HELPFUL,
    LOCATE,
    SEE,
    WHERE,
    ask,
    attach,
    chat,
    follow_up,
    user,
)
from benchmarks.bug_reports.case import Case
from benchmarks.bug_reports.own_engine import toy
from benchmarks.bug_reports.own_engine.engine import Answer, Engine, is_image, parts
from benchmarks.bug_reports.own_engine.settings import Settings
from benchmarks.bug_reports.own_engine.toy import Json


class HandRolled(Engine):
    """The server writes "User: ... Assistant:" itself and never reads the model's template."""

    def render(self, messages: list[Json], template: str | None) -> str:
        marker = toy.OPEN + toy.PAD + toy.CLOSE
        lines = [
            f"{m['role'].title()}: " + "".join(p.get("text", marker) for p in parts(m)) for m in messages
        ]
        return "\n".join([*lines, "Assistant:"])


class NoSystem(Engine):
    """The server's copy of the template leaves the system message out."""

    template = toy.processor().chat_template.replace("in messages", "in messages if turn.role != 'system'")


class NoImageMarkers(Engine):
    """Image embeddings are put in without the start and end tokens around them."""

    def render(self, messages: list[Json], template: str | None) -> str:
        return super().render(messages, template).replace(toy.OPEN, "").replace(toy.CLOSE, "")


class NoAssistantHeader(Engine):
    """After the first turn, the prompt is rendered without the opening of the assistant's turn."""

    def render(self, messages: list[Json], template: str | None) -> str:
        prompt = super().render(messages, template)
        later = any(message["role"] == "assistant" for message in messages)
        return prompt.removesuffix("<|im_start|>assistant\n") if later else prompt


class Flattened(Engine):
    """Parts are flattened to one string, with the images in front and newlines between."""

    def arrange(self, messages: list[Json]) -> list[Json]:
        def flat(message: Json) -> list[Json]:
            ordered = sorted(parts(message), key=is_image, reverse=True)
            return [each for part in ordered for each in ({"type": "text", "text": "\n"}, part)][1:]

        return [message | {"content": flat(message)} for message in messages]


class TextFirst(Engine):
    """Each message is rebuilt with its text before its images."""

    def arrange(self, messages: list[Json]) -> list[Json]:
        return [message | {"content": sorted(parts(message), key=is_image)} for message in messages]


class ImagesToLastTurn(Engine):
    """Images from earlier turns are all attached to the latest user turn."""

    def arrange(self, messages: list[Json]) -> list[Json]:
        images = [part for message in messages for part in parts(message) if is_image(part)]
        texts = [m | {"content": [part for part in parts(m) if not is_image(part)]} for m in messages]
        for message in [m for m in texts if m["role"] == "user"][-1:]:
            message["content"] = images + message["content"]
        return texts


class SpaceAfterSpecial(Engine):
    """The tokenizer puts a space before the text that follows a special token."""

    def tokenize(self, prompt: str) -> list[int]:
        return super().tokenize(re.sub(r"\|>(?!<\||$)", "|> ", prompt))


class UnknownAddedTokens(Engine):
    """The server's tokenizer lacks some added tokens, and spells them out as ordinary text."""

    def tokenize(self, prompt: str) -> list[int]:
        ids = []
        for piece in re.split(r"(<\|(?:vision|box)_(?:start|end)\|>)", prompt):
            unknown = piece.startswith(("<|vision_", "<|box_"))
            ids += self.tokenizer.encode(piece, add_special_tokens=False, split_special_tokens=unknown)
        return ids


class HalfContext(Engine):
    """A prompt over the context keeps its first few tokens and enough of its end to fill half."""

    def fit(self, ids: list[int]) -> list[int]:
        return ids if len(ids) <= 48 else ids[:4] + ids[-22:]


class OldMessagesDropped(Engine):
    """The oldest messages are dropped in silence until the prompt fits a small default context."""

    def prepare(self, messages: list[Json], settings: Settings) -> Answer:
        answer = super().prepare(messages, settings)
        fits = len(answer.prompt_ids) <= 24 or len(messages) == 1
        return answer if fits else self.prepare(messages[1:], settings)


CASES = [
    Case(
        "hand-rolled-prompt",
        ask("red circle top right"),
        HandRolled,
        "MakazhanAlpamys/Soup#360",
        ("chat_template",),
    ),
    Case(
        "no-system",
        chat(BRIEF, user(attach("blue square bottom left"), SEE)),
        NoSystem,
        "ollama/ollama#5952",
        ("chat_template",),
    ),
    Case(
        "no-image-markers",
        ask("green triangle top left"),
        NoImageMarkers,
        "ggml-org/llama.cpp#17577",
        ("chat_template",),
    ),
    Case(
        "no-assistant-header",
        follow_up("cyan circle bottom right", COLOUR),
        NoAssistantHeader,
        "PrimeIntellect-ai/verifiers#476",
        ("chat_template",),
    ),
    Case(
        "flattened-parts",
        chat(user("Look.", attach("yellow square top right"), WHERE)),
        Flattened,
        "OpenGVLab/InternVL#1065",
        ("image_order|chat_template",),
    ),
    Case(
        "text-first",
        ask("blue triangle bottom right"),
        TextFirst,
        "arduino/app-bricks-py#430",
        ("image_order",),
        ("chat_template",),
    ),
    Case(
        "images-to-last-turn",
        follow_up("red triangle bottom left", WHERE),
        ImagesToLastTurn,
        "Blaizzy/mlx-vlm#2211",
        ("image_order",),
        ("chat_template",),
    ),
    Case(
        "space-after-special",
        ask("green circle bottom left", COLOUR),
        SpaceAfterSpecial,
        "ggml-org/llama.cpp#8584",
        ("tokenizer",),
    ),
    Case(
        "unknown-added-tokens",
        ask("cyan square top left", SEE),
        UnknownAddedTokens,
        "vllm-project/vllm#16734",
        ("tokenizer",),
    ),
    Case(
        "half-context",
        follow_up("yellow circle top left", LOCATE, HELPFUL),
        HalfContext,
        "ollama/ollama#17427",
        ("truncation",),
        ("image_order",),
    ),
    Case(
        "old-messages-dropped",
        chat(BRIEF, user(attach("red square bottom right"), DESCRIBE)),
        OldMessagesDropped,
        "ollama/ollama#8531",
        ("truncation",),
        ("chat_template",),
    ),
]
