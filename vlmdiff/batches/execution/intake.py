"""Moving a source's cases into the database, a few at a time. This blocks."""

import hashlib
from collections.abc import Iterable, Iterator
from threading import Event

from vlmdiff.batches.batch import Batch
from vlmdiff.batches.cases import BadRow, LoadedCase, Source
from vlmdiff.batches.store import BatchStore
from vlmdiff.errors import InputError
from vlmdiff.inputs.limits import Limits
from vlmdiff.sentences import joined, say

_CASES_AT_ONCE, _BYTES_AT_ONCE = 100, 8_000_000
_MOST_REMARKS = 5
"""Of the cases' own notes, such as on keys that are not used, the batch repeats this many."""


def store_cases(batch: Batch, source: Source, store: BatchStore, limits: Limits, closing: Event) -> None:
    fingerprint = hashlib.sha256(batch.plan.model_dump_json().encode())
    rows, usable, first_bad = 0, False, None
    remarks: dict[str, None] = {}
    for chunk in _chunks(source.entries):
        rows += len(chunk)
        if rows > limits.cases:
            limits.enforce("cases", limits.cases + 1, source.name, say("cases or more"))
        for entry in chunk:
            if isinstance(entry, LoadedCase):
                usable = True
                remarks |= dict.fromkeys(entry.case.notes[: _MOST_REMARKS - len(remarks)])
                fingerprint.update(entry.case.model_dump_json().encode())
            else:
                first_bad = first_bad or entry
                fingerprint.update(entry.label.encode())
        if closing.is_set() or not store.add(batch.id, chunk):
            raise InputError(say("Reading was stopped before its end. Start the batch again."))
    if not usable:
        reason = first_bad and say(
            "The first problem is at {label}: {problem}", label=first_bad.label, problem=first_bad.problem
        )
        raise InputError(joined([say("{name} has no case that can be run.", name=source.name), reason]))
    store.seal(batch.id, fingerprint.hexdigest(), [*source.notes, *remarks])


def _chunks(entries: Iterable[LoadedCase | BadRow]) -> Iterator[list[LoadedCase | BadRow]]:
    chunk: list[LoadedCase | BadRow] = []
    size = 0
    for entry in entries:
        chunk.append(entry)
        if isinstance(entry, LoadedCase):
            size += sum(map(len, entry.blobs.values()))
            size += sum(len(message.text) for message in entry.case.conversation.messages)
        if len(chunk) == _CASES_AT_ONCE or size > _BYTES_AT_ONCE:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
