"""Finding the records in a JSON document: under any key, keyed by ID, or several beside one image."""

from collections.abc import Iterator
from itertools import islice

from vlmdiff.batches.reading.layout import names
from vlmdiff.batches.reading.layout.cells import Record, holds_media, is_a_question, is_dialogue, is_embedded
from vlmdiff.batches.reading.layout.columns import Roles
from vlmdiff.errors import InputError
from vlmdiff.sentences import say

_DEEPEST, _LOOKED_AT = 4, 20


def records_in(value: object, mapped: Roles, depth: int = 0) -> Iterator[object]:
    """Anything that holds no records is given back as it is."""
    if not isinstance(value, dict) or _has_a_prompt(value, mapped) or depth > _DEEPEST:
        yield value
        return
    holders = {key: held for key, held in value.items() if _holds_cases(held, mapped, depth)}
    if (
        not holders
        and not _asks(value, mapped)
        and not any(holds_media(one) for one in value.values() if not _is_nested(one))
    ):
        holders = {key: held for key, held in value.items() if any(map(_has_an_image, _members(held)))}
    if parts := _as_one_record(value, holders, mapped):
        yield parts
        return
    chosen = {key: holders[key] for key in mapped.get("cases", ()) if key in holders}
    holders = chosen or holders
    is_keyed = all(isinstance(held, dict) and _is_one(held, mapped) for held in holders.values())
    is_keyed = is_keyed or all(holds_media(key) or key.isdigit() for key in holders)
    if len(holders) > 1 and not is_keyed and not chosen:
        listed = ", ".join(map(repr, list(holders)[:5]))[:300]
        raise InputError(
            say("It has cases under several keys ({listed}). Choose with --map cases=KEY.", listed=listed)
        )
    if not holders:
        yield value
        return
    if is_keyed and len(holders) * 2 >= len(value) and all(map(_is_nested, value.values())):
        # A broken record is a bad row, and is never left out.
        holders = value
    # A question inherits what stands beside its list, such as the image.
    beside = {key: one for key, one in value.items() if key not in holders}
    shared = {key: one for key, one in beside.items() if not _is_nested(one) or _is_its_image(one)}
    for key, held in holders.items():
        own = {"image" if holds_media(key) else "id": key} if is_keyed else {}
        for member in held if isinstance(held, list) else [held]:
            if isinstance(member, dict) and not _is_one(member, mapped):
                yield from (_with(shared, one) for one in records_in(member, mapped, depth + 1))
            else:
                yield from records_in(_with(shared | own, member), mapped, depth + 1)


def _as_one_record(value: Record, holders: Record, mapped: Roles) -> Record:
    """If its keys name the parts of one case, as in {"input": {…}, "target": {…}}, and are no IDs."""
    are_parts = all(map(names.suggested, holders)) or (len(holders) == 1 and any(map(names.suggested, value)))
    if not (
        holders
        and are_parts
        and all(isinstance(one, dict) and _is_one(one, mapped) for one in holders.values())
    ):
        return {}
    parts = {
        key: one for key, one in (holders | value).items() if isinstance(one, dict) and not is_embedded(one)
    }
    record = {key: one for key, one in value.items() if key not in parts}
    for key, part in parts.items():
        for name, cell in part.items():
            is_the_part = names.suggested(key) and (len(part) == 1 or name == "text")  # "answer": {"text": …}
            record[key if is_the_part else f"{key}.{name}" if name in record else name] = cell
    return record


def holds_records(value: object) -> bool:
    if not isinstance(value, dict):
        return True
    return (
        _holds_cases(value, {}, 0)
        or "image" in names.by_name(value)
        or any(map(_has_an_image, _members(value)))
    )


def _is_its_image(nested: object) -> bool:
    """A list of objects that name files is a table of every image."""
    return is_embedded(nested) or (isinstance(nested, dict) and holds_media(nested))


def _with(shared: Record, member: object) -> object:
    return shared | member if isinstance(member, dict) else member


def _asks(record: Record, mapped: Roles) -> bool:
    return _has_a_prompt(record, mapped) or any(map(is_a_question, record.values()))


def _has_a_prompt(record: Record, mapped: Roles) -> bool:
    prompts = mapped.get("prompt") or names.by_name(record).get("prompt", [])
    return (
        any(key in record for key in ("messages", "body"))
        or any(isinstance(record.get(key), str) for key in prompts)
        or any(map(is_dialogue, record.values()))
    )


def _is_one(record: Record, mapped: Roles) -> bool:
    """A record, and not one more level of keys around them."""
    return _asks(record, mapped) or _has_an_image(record)


def _is_nested(value: object) -> bool:
    return isinstance(value, dict) or (
        isinstance(value, list) and any(isinstance(one, dict) for one in value[:1])
    )


def _has_an_image(value: object) -> bool:
    return isinstance(value, dict) and any(holds_media(one) for one in value.values() if not _is_nested(one))


def _members(value: object) -> list[object]:
    if isinstance(value, dict):
        return [value, *islice(value.values(), _LOOKED_AT)]
    return value[:_LOOKED_AT] if isinstance(value, list) else []


def _holds_cases(value: object, mapped: Roles, depth: int) -> bool:
    if isinstance(value, dict) and _asks(value, mapped):
        return True
    inner = (one for one in _members(value) if one is not value and _is_nested(one))
    return depth < _DEEPEST and any(_holds_cases(one, mapped, depth + 1) for one in inner)
