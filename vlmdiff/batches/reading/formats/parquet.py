"""Parquet, as Hugging Face's datasets writes it: an image is a struct of `bytes` and `path`."""

import base64
from collections.abc import Iterator
from typing import IO, Any

import pyarrow
import pyarrow.parquet

from vlmdiff.errors import InputError
from vlmdiff.inputs.limits import Limits
from vlmdiff.sentences import say

_ROWS_AT_ONCE, _BUFFER = 8, 1 << 20


def parquet_records(file: IO[bytes], name: str, limits: Limits) -> Iterator[tuple[int, object]]:
    try:
        table = pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER, pre_buffer=False)
        limits.enforce("cases", table.metadata.num_rows, name, say("rows"))
        size = sum(table.metadata.row_group(at).total_byte_size for at in range(table.num_row_groups))
        limits.enforce("archive_megabytes", size / 1e6, say("Unpacked, {name}", name=name), "MB")
        batches = table.iter_batches(_ROWS_AT_ONCE, use_threads=False)
        rows = (row for batch in batches for row in batch.to_pylist())
        yield from enumerate(({name: _as_json(cell) for name, cell in row.items()} for row in rows), 1)
    except (pyarrow.ArrowException, OSError):
        raise InputError(say("Cannot read {name}: it is cut short or damaged.", name=name)) from None


def _as_json(value: Any) -> Any:
    """A null is left out, because a struct has every row's keys."""
    match value:
        case dict():
            return {key: _as_json(one) for key, one in value.items() if one is not None}
        case list() | tuple():
            return list(map(_as_json, value))
        case bytes():
            return f"data:;base64,{base64.b64encode(value).decode()}"
        case None | str() | int() | float():
            return value
    return str(value)
