"""Getting past a server's caches without resetting them, which would slow everyone else who uses it.

`cache_salt` is part of the prefix cache's keys only. The processor's and the encoder's caches are keyed by
an image's hash, or by its `uuid` if it has one.
"""

import itertools

from backends.chat.refusals import Fields


def with_uuids(messages: list[Fields], key: str) -> list[Fields]:
    numbers = itertools.count()

    def keyed(part: Fields) -> Fields:
        return part if part["type"] == "text" else part | {"uuid": f"{key}-{next(numbers)}"}

    return [
        m | {"content": list(map(keyed, m["content"]))} if isinstance(m["content"], list) else m
        for m in messages
    ]
