"""The stretches that two sequences share, in time and memory that grow with their length and no faster."""

import bisect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Indel

_WINDOW = 8000
"""An exact alignment takes one bit for each pair of items, so none is made of more than this squared."""
_ANCHOR = 8
"""A stretch of this length that each side has just once is taken to be the same place."""
_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)


class Match(NamedTuple):
    left: int
    right: int
    length: int


def matches(left: Sequence[int], right: Sequence[int]) -> Iterator[Match]:
    """In order. Up to the size of a window, they are a longest common subsequence."""
    anchors = _anchors(left, right) if len(left) * len(right) > _WINDOW**2 else []
    at = other = 0
    for end, other_end in (*anchors, (len(left), len(right))):
        yield from _by_windows(left[at:end], right[other:other_end], at, other)
        at, other = end, other_end


def _by_windows(left: Sequence[int], right: Sequence[int], start: int, other_start: int) -> Iterator[Match]:
    at = other = 0
    while (len(left) - at) * (len(right) - other) > _WINDOW**2:
        # Only the first half of a window's alignment is kept, since its end is forced by the cut.
        half, reached = _WINDOW // 2, (_WINDOW // 2, _WINDOW // 2)
        for a, b, length in _exact(left[at : at + _WINDOW], right[other : other + _WINDOW]):
            if min(a, b) < half:
                length = min(length, half - min(a, b))
                yield Match(start + at + a, other_start + other + b, length)
                reached = a + length, b + length
        if max(reached) < half:  # nothing more is shared nearby
            reached = half, half
        at, other = min(at + reached[0], len(left)), min(other + reached[1], len(right))
    for a, b, length in _exact(left[at:], right[other:]):
        yield Match(start + at + a, other_start + other + b, length)


def _exact(left: Sequence[int], right: Sequence[int]) -> Iterator[Match]:
    blocks = Indel.opcodes(left, right).as_matching_blocks()
    return (Match(block.a, block.b, block.size) for block in blocks if block.size)


def _anchors(left: Sequence[int], right: Sequence[int]) -> list[tuple[int, int]]:
    """The longest chain of them that is in order on both sides, as in a patience diff."""
    (hashes, places), (other_hashes, other_places) = _unique_stretches(left), _unique_stretches(right)
    _, here, there = np.intersect1d(hashes, other_hashes, assume_unique=True, return_indices=True)
    partners = np.full(len(left), -1)
    partners[places[here]] = other_places[there]
    pairs = [(at * _ANCHOR, other) for at, other in enumerate(partners[::_ANCHOR].tolist()) if other >= 0]
    ends: list[int] = []
    ranks = []
    for _, other in pairs:
        ranks.append(rank := bisect.bisect(ends, other))
        ends[rank : rank + 1] = [other]
    chain: list[tuple[int, int]] = []
    for pair, rank in zip(reversed(pairs), reversed(ranks), strict=True):
        if rank == len(ends) - 1 - len(chain):
            chain.append(pair)
    return chain[::-1]


def _unique_stretches(items: Sequence[int]) -> tuple[NDArray[np.uint64], NDArray[np.intp]]:
    """Their hashes and places. A collision costs only a worse cut."""
    numbers = np.array(items, np.uint64)
    hashes = np.zeros(max(0, len(items) - _ANCHOR + 1), np.uint64)
    for offset in range(_ANCHOR):
        hashes = hashes * _HASH_BASE + numbers[offset : offset + len(hashes)]
    distinct, places, counts = np.unique(hashes, return_index=True, return_counts=True)
    return distinct[counts == 1], places[counts == 1]
