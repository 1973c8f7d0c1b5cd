"""Remembering the vision tower's output, so that trying another prompt costs no vision pass."""

import copy
import functools
import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ...workers.server import Json


class FeatureCache:
    """Only replays read it: an answer always takes the model's whole path."""

    SIZE = 6

    def __init__(self, loaded: torch.dtype) -> None:
        self._loaded = loaded
        self._replaying_in: torch.dtype | None = None
        self._altered = False
        self._entries: OrderedDict[tuple[torch.dtype, str], Any] = OrderedDict()

    def wrap(self, encode: Callable[..., Any]) -> Callable[..., Any]:
        return functools.wraps(encode)(lambda *args, **kwargs: self._features(encode, args, kwargs))

    @contextmanager
    def replaying_in(self, dtype: torch.dtype, altered: bool = False) -> Iterator[None]:
        """The features of an `altered` vision tower are neither read from here nor kept."""
        self._replaying_in, self._altered = dtype, altered
        try:
            yield
        finally:
            self._replaying_in, self._altered = None, False

    def _features(self, encode: Any, args: tuple[Any, ...], kwargs: Json) -> Any:
        if self._altered:
            return encode(*args, **kwargs)
        digest = hashlib.sha256()
        for tensor in filter(torch.is_tensor, tree_leaves((args, kwargs))):
            digest.update(str(tensor.shape).encode())
            digest.update(tensor.float().cpu().contiguous().numpy())
        key = (self._replaying_in or self._loaded, digest.hexdigest())
        if self._replaying_in is None or key not in self._entries:
            self._entries[key] = encode(*args, **kwargs)
        self._entries.move_to_end(key)
        if len(self._entries) > self.SIZE:
            self._entries.popitem(last=False)
        return copy.copy(self._entries[key])
