"""Which column is which: by what the person says, by what the columns hold, and by their names."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from vlmdiff.batches.reading.files.stems import Stems
from vlmdiff.batches.reading.layout import names
from vlmdiff.batches.reading.layout.answers import Counting, counting, listed_options
from vlmdiff.batches.reading.layout.cells import (
    Record,
    holds_media,
    image_source,
    images_in,
    is_a_question,
    is_embedded,
    is_filled,
    names_media,
    unprinted,
)
from vlmdiff.errors import InputError
from vlmdiff.inputs.openai_format import ImageFinder, printable
from vlmdiff.sentences import joined, say

Roles = dict[str, list[str]]
"""The columns of each role. Only `image` and `options` may have several."""
_FILES_TRIED = 5
_OPTION_FAMILIES = re.compile(r"|\w*(?:choice|option|opt|candidate)s?|op|选项")
_ASKS = re.compile(r"question|prompt|query|instruction|问题|题目")
SAY_WHICH = say("Say which column is which in the preview, or with --map ROLE=COLUMN.")


class Survey:
    """What the first records of a file show of its columns."""

    def __init__(
        self, records: Sequence[Record], mapped: Roles, find_image: ImageFinder, stems: Stems
    ) -> None:
        self._records, self._find_image, self.stems = records, find_image, stems
        self.headings = list(dict.fromkeys(key for record in records for key in record))
        self.mapped = {role: self._named(columns) for role, columns in mapped.items() if role != "cases"}
        self.notes: dict[str, None] = {}
        """On each role that a column's content gave it."""
        self._known: dict[object, Roles | str] = {}
        self._countings: dict[object, Counting] = {}

    def _named(self, columns: list[str]) -> list[str]:
        headings = {heading.strip().casefold(): heading for heading in self.headings}
        each = (
            one for column in columns for one in ([column] if column in self.headings else column.split(","))
        )
        try:
            return [one if one in self.headings else headings[one.strip().casefold()] for one in each]
        except KeyError as error:
            there = printable(", ".join(self.headings)[:300])
            raise InputError(
                say("There is no column {name!r}. There are: {there}.", name=error.args[0][:100], there=there)
            ) from None

    def roles(self, record: Record, has_messages: bool = False) -> Roles:
        """Records of one file may differ in their keys, so each set of keys is worked out once."""
        shape = (has_messages, *((key, holds_media(cell)) for key, cell in record.items()))
        if shape not in self._known:
            if len(self._known) > 1000:
                self._known.clear()
            try:
                self._known[shape] = self._work_out(record, has_messages)
            except InputError as error:
                self._known[shape] = str(error)
        if isinstance(found := self._known[shape], str):
            raise InputError(found)
        return found

    def counting(self, roles: Roles) -> Counting:
        key = tuple(tuple(roles.get(role, ())) for role in ("expected", "options"))
        if key not in self._countings:
            self._countings[key] = counting(self._answered(roles), *key)
        return self._countings[key]

    def _answered(self, roles: Roles) -> list[tuple[Any, dict[str, Any]]]:
        rows = []
        for record in self._records if roles.get("expected") else ():
            with suppress(InputError):
                answer = record.get(roles["expected"][0])
                options = listed_options([record.get(column) for column in roles["options"]])
                rows += [(answer, options)] if is_filled(answer) and options else []
        return rows

    def _work_out(self, record: Record, has_messages: bool) -> Roles:
        def values(column: str) -> list[Any]:
            return [row[column] for row in (*self._records, record) if is_filled(row.get(column))]

        def free() -> list[str]:
            taken = {column for role, some in roles.items() if role != "id" for column in some}
            return [column for column in record if column not in taken]

        roles = dict(self.mapped)
        named = names.by_name(free())
        if "file_name" in record and [*map(names.plain, named.get("prompt", ()))] == ["text"]:
            named["expected"] = named.pop("prompt")  # Hugging Face's imagefolder, where it is a caption
        wanted = (
            ("id", "expected") if has_messages else ("id", "prompt", "system", "expected", "letter", "hint")
        )
        roles = {role: named[role] for role in wanted if role in named} | roles
        if not has_messages:
            if [*map(names.plain, roles.get("prompt", ()))] == ["instruction"]:  # alpaca
                roles["input"] = [column for column in free() if names.plain(column) == "input"]
            self._infer(roles, "options", lambda: self._options(roles, free(), values))
            self._infer(roles, "prompt", lambda: _asking(free(), values))
            self._infer(roles, "expected", lambda: self._answering(roles, free()))
        self._infer(roles, "image", lambda: self._images(free(), values))
        for role, columns in roles.items():
            if role in ("prompt", "system", "expected") and len(columns) > 1:
                raise InputError(
                    joined(
                        [say("There are {places} {role} columns.", places=len(columns), role=role), SAY_WHICH]
                    )
                )
        return roles

    def _infer(self, roles: Roles, role: str, find: Callable[[], list[str]]) -> None:
        if role not in roles and (found := find()):
            roles[role] = found
            if role != "options" and role not in (names.suggested(found[0]) or ()):
                name, what = printable(found[0][:100]), say("expected answer" if role == "expected" else role)
                self.notes[
                    say(
                        "The column {name!r} is taken for the {what}, by what it holds.", name=name, what=what
                    )
                ] = None

    def _options(self, roles: Roles, free: list[str], values: Callable[[str], list[Any]]) -> list[str]:
        counted = names.families(free)
        named = [family for start, family in counted.items() if _OPTION_FAMILIES.fullmatch(start)]
        named += [[column] for column in names.by_name(free).get("choices", ())]
        lists = [[c] for c in free if any(isinstance(unprinted(v), list | dict) for v in values(c)[:20])]
        unnamed = (some for some in (*counted.values(), *lists) if not any(map(holds_media, values(some[0]))))
        fitting = (some for some in unnamed if self._chooses_among(roles | {"options": some}))
        return next((some for some in named if values(some[0])), None) or next(fitting, [])

    def _answering(self, roles: Roles, free: list[str]) -> list[str]:
        others = (column for column in free if roles.get("options") and not names.suggested(column))
        found = [
            column for column in others if self._chooses_among(roles | {"expected": [column]}, by_index=False)
        ]
        return found if len(found) == 1 else []

    def _chooses_among(self, roles: Roles, by_index: bool = True) -> bool:
        """Whether every answer is the letter, the text or the place of one of its row's options."""
        rows = self._answered(roles)
        return bool(rows) and all(
            all(isinstance(text, str) for text in options.values())
            and len(set(options.values())) == len(options) > 1
            and str(answer).strip()
            in (*options, *options.values(), *map(str, range(by_index * (len(options) + 1))))
            for answer, options in rows
        )

    def _images(self, free: list[str], values: Callable[[str], list[Any]]) -> list[str]:
        named = names.by_name(free).get("image", [])
        held = [c for c in free if sum(map(holds_media, values(c))) * 2 >= len(values(c)) > 0]
        held = [
            c for c in held if c not in names.by_name(free).get("id", ()) or any(map(names_media, values(c)))
        ]
        # Beside embedded images, a column of file names only says where they came from.
        found = [column for column in held if any(map(is_embedded, values(column)))]
        found = found or [column for column in held if any(map(self._exists, values(column)[:_FILES_TRIED]))]
        numbered = [
            c for c in free if re.search(r"\d$", c.strip()) and (names.suggested(c) or "  ")[0] == "image"
        ]
        if set(numbered) & set(found or named):
            found = [column for column in free if column in (*found, *numbered)]
        elif found and set(named) & set(held) and not any(map(is_embedded, values(found[0]))):
            found = [column for column in free if column in (*found, *named)]  # Its files are missing.
        if not found:
            by_stem = [
                c for c in (*named, *free) if values(c) and all(map(self.stems.has, values(c)[:_FILES_TRIED]))
            ]
            return [c for c in named if c in held] or by_stem[:1] * (not named) or held[:1] or named
        files = {column: [*map(_file_name, values(column))] for column in found}
        found = [
            c for at, c in enumerate(found) if c in numbered or files[c] not in map(files.get, found[:at])
        ]
        if len({re.sub(r"\d+$|[\W_][a-z]$", "", column.lower()).strip(" _") for column in found}) > 1:
            listed = printable(", ".join(map(repr, found))[:300])
            raise InputError(
                joined([say("Several columns hold images ({listed}).", listed=listed), SAY_WHICH])
            )
        return found

    def _exists(self, cell: object) -> bool:
        source = image_source(next(iter(images_in(cell)), None))
        try:
            return isinstance(source, str) and bool(self._find_image(source.partition("#page=")[0]))
        except InputError:
            return False


def _file_name(cell: object) -> str:
    source = str(image_source(cell))
    return source if is_embedded(cell) else os.path.basename(source.replace("\\", "/"))


def _asking(free: list[str], values: Callable[[str], list[Any]]) -> list[str]:
    """The columns of text that are mostly questions, or else those that are named like one."""
    texts = [c for c in free if values(c) and all(isinstance(value, str) for value in values(c))]
    asking = [c for c in texts if sum(map(is_a_question, values(c))) * 2 > len(values(c))]
    wordy = [c for c in texts if any(len(value.split()) > 2 or not value.isascii() for value in values(c))]
    return asking or [column for column in wordy if _ASKS.search(names.plain(column))]
