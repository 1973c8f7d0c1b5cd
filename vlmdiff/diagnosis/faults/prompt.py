"""Faults in the messages, the template and the tokens."""

import html
import itertools
import json
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from vlmdiff.diagnosis import requests
from vlmdiff.diagnosis.evidence import renderings
from vlmdiff.diagnosis.faults import message_edits, prompt_edits
from vlmdiff.diagnosis.faults.fault import Fault
from vlmdiff.diagnosis.faults.prompt_edits import Edit
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.runtime.backend import Vocabulary
from vlmdiff.schema.differences import Place
from vlmdiff.schema.job import Job
from vlmdiff.sentences import Sentence, say
from vlmdiff.transforms.overrides import Overrides

_USUAL_SYSTEMS = (
    "",
    "You are a helpful assistant.",
    "You are Qwen, created by Alibaba Cloud. You are a helpful assistant.",
)
_ALL_ORDERS_UP_TO = 4
_KEPT_AT_THE_START = 6


def _in_template(
    name: str, words: Sentence, change: Callable[[str], str], kind: str = "message_step"
) -> Fault:
    return Fault(difference(kind, name), change=partial(requests.with_texts, change=change), words=words)


def _in_tokenizer(name: str, words: Sentence, change: Callable[[str], str]) -> Fault:
    return _in_template(name, words, change, "text_step")


TEXT = (
    _in_template("strip", say("trimmed the whitespace around the text"), str.strip),
    _in_template(
        "collapse", say("collapsed the whitespace in the text"), lambda text: " ".join(text.split())
    ),
    _in_template("html", say("escaped the text as HTML"), html.escape),
    _in_template("json", say("escaped the text as JSON"), lambda text: json.dumps(text)[1:-1]),
    _in_tokenizer("NFC", say("composed the text's accents (NFC)"), partial(unicodedata.normalize, "NFC")),
    _in_tokenizer("NFD", say("decomposed the text's accents (NFD)"), partial(unicodedata.normalize, "NFD")),
    _in_tokenizer("NFKC", say("normalised the text (NFKC)"), partial(unicodedata.normalize, "NFKC")),
    _in_tokenizer("lower", say("put the text in lower case"), str.lower),
    _in_tokenizer(
        "ascii",
        say("dropped the text's non-ASCII characters"),
        lambda text: text.encode("ascii", "ignore").decode(),
    ),
)
"""Changes to every text of a request."""


def _messages(kind: str, step: str, repair: str = "") -> Fault:
    fix = Overrides(messages=(repair,)) if repair else None
    return Fault(difference(kind, step), Overrides(messages=(step,)), repair=fix)


def of_messages(request: Job) -> Iterator[Fault]:
    for dropped in renderings.dropping_template_fields(request.decoding):
        yield Fault(difference("dropped_field", "".join(dropped.decoding)), dropped)
    if any(message.role == "developer" for message in request.conversation.messages):
        yield _messages("message_step", "developer_as_system", "developer_as_system")
    if request.conversation.system is None:
        for text in _USUAL_SYSTEMS:
            added = Overrides(system=text)
            yield Fault(difference("added_system", "usual", candidate=text), added, repair=added)
    else:
        yield Fault(difference("dropped_system"), Overrides(system=False))
    yield _messages("message_step", "print_lists", "as_strings")
    yield _messages("message_step", "as_strings", "as_lists")
    yield _messages("message_step", "as_lists", "as_lists")
    yield from (_messages("message_step", step) for step in ("newline_between_parts", "all_as_user"))
    yield from (_messages("part_order", step, step) for step in ("images_first", "images_last"))
    yield _messages("part_order", "first_text_only")
    yield Fault(difference("dropped_turns"), Overrides(messages=("last_turn_only",)))
    sent = sum(1 for _ in request.conversation.images())
    for step, kept in (("no_images", ""), ("first_image_only", "first"), ("last_image_only", "last")):
        if sent > bool(kept):
            found = difference("dropped_images", kept, None, sent, int(bool(kept)))
            yield Fault(found, Overrides(messages=(step,)))
    yield from (Fault(found, change=change) for found, change in message_edits.edits(request))
    yield from TEXT


def of_truncation(length: int, kept: int) -> Iterator[Fault]:
    """The engine read `kept` tokens of a prompt of `length`."""
    starts = dict.fromkeys(start for start in (*range(_KEPT_AT_THE_START), kept // 2, kept) if start <= kept)
    for start in starts if 2 < kept < length - 1 else ():
        found = difference("dropped_tokens", "", Place(unit="prompt_token", index=start), length - kept)
        yield Fault(found, rewrite=partial(_cut, start=start, kept=kept))


def _cut(ids: Sequence[int], start: int, kept: int) -> list[int]:
    return [*ids[:start], *ids[start + max(0, len(ids) - kept) :]]


def of_edits(edits: Sequence[Edit], vocabulary: Vocabulary) -> Fault:
    rewrite = partial(prompt_edits.rewrite, chosen=edits, vocabulary=vocabulary)
    kind = "token_edit" if all(edit.is_a_tokenizers for edit in edits) else "prompt_edit"
    return Fault(difference(kind, candidate=[list(edit) for edit in edits]), rewrite=rewrite)


def of_order(count: int) -> Iterator[Fault]:
    same = list(range(count))
    orders = [same[::-1], same[1:] + same[:1], same[-1:] + same[:-1], [0] * count, [count - 1] * count]
    orders += [[*same[:n], n + 1, n, *same[n + 2 :]] for n in range(count - 1)]
    orders += map(list, itertools.permutations(same)) if count <= _ALL_ORDERS_UP_TO else ()
    for order in dict.fromkeys(tuple(order) for order in orders if order != same):
        change = partial(_reordered, order=order)
        yield Fault(difference("other_image_order", candidate=list(order)), change=change)


def _reordered(request: Job, order: Sequence[int]) -> Job:
    images = list(request.conversation.images())
    return requests.with_images(request, [images[n] for n in order]) if len(images) == len(order) else request
