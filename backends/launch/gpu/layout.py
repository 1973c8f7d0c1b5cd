"""Choosing each engine's GPUs and memory share, and which engines must take turns."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from backends.launch.gpu.gpus import Gpu
from backends.launch.gpu.memory import GIB, Demand
from vlmdiff.config.turns import TurnGroup
from vlmdiff.errors import InputError
from vlmdiff.sentences import say

HEADROOM = 0.1
"""The fraction of a GPU that is left out of the shares, since no engine counts its own CUDA context."""
IDLE = 0.95
LEAST_SHARE = 0.01
_MOST_LAYOUTS = 1024


@dataclass(frozen=True)
class Layout:
    gpus: dict[str, tuple[int, ...]]
    shares: dict[str, float]
    """An engine that has idle GPUs to itself, if only for its turn, is left out and keeps its own default."""
    turns: tuple[TurnGroup, ...]


def room(device: Gpu) -> float:
    """The bytes that engines may divide among them."""
    return device.free - HEADROOM * device.total


def _holds(device: Gpu, demand: Demand, width: int) -> bool:
    return demand.least(width) <= IDLE * device.free


def fits_alone(demand: Demand, width: int, devices: Sequence[Gpu]) -> bool:
    return sum(_holds(device, demand, width) for device in devices) >= width


def lay_out(demands: Mapping[str, Demand], devices: Sequence[Gpu], reference: str | None) -> Layout:
    """The layout on the fewest GPUs that keeps every engine loaded, or else the narrowest, with turns."""

    def with_widths(widths: Sequence[int]) -> Layout:
        chosen = _spread(demands, dict(zip(demands, widths, strict=True)), devices, reference)
        return _shared_out(demands, chosen, devices)

    choices = itertools.product(*(_widths(demand, devices) for demand in demands.values()))
    layouts = map(with_widths, sorted(itertools.islice(choices, _MOST_LAYOUTS), key=sum))
    narrowest = next(layouts)
    return next((layout for layout in itertools.chain([narrowest], layouts) if not layout.turns), narrowest)


def _widths(demand: Demand, devices: Sequence[Gpu]) -> list[int]:
    """Those that leave room for a large photo; failing that, the one that comes nearest."""
    if demand.stated_width:
        return [min(demand.stated_width, len(devices))]
    possible, share = demand.possible_widths(len(devices)), demand.stated_share or 1
    limits = [min(room(device), share * device.total) for device in devices]
    roomy = [n for n in possible if sum(demand.usual(n) <= limit for limit in limits) >= n]
    return roomy or ([n for n in possible if fits_alone(demand, n, devices)] or possible)[-1:]


def _claim(demand: Demand, width: int, device: Gpu) -> float:
    return demand.stated_share * device.total if demand.stated_share else demand.usual(width)


def _spread(
    demands: Mapping[str, Demand], widths: Mapping[str, int], devices: Sequence[Gpu], reference: str | None
) -> dict[str, tuple[int, ...]]:
    """Engines that need more GPUs choose first. Each takes those where it would get the most memory."""
    chosen = {name: demand.stated_gpus for name, demand in demands.items() if demand.stated_gpus}

    def merit(name: str, number: int) -> tuple[float, ...]:
        device, sharers = devices[number], [other for other in chosen if number in chosen[other]]
        claimed = sum(_claim(demands[each], widths[each], device) for each in (name, *sharers))
        if claimed <= room(device):
            return 3, max(round((device.free - claimed) / GIB), 1) / (len(sharers) + 1)
        if not _holds(device, demands[name], widths[name]):
            return 0, device.free
        # Where turns cannot be avoided, they are kept from the reference, which every diagnosis calls.
        return 1 + (not sharers), reference not in sharers, device.free - claimed

    def order(name: str) -> tuple[float, ...]:
        return -widths[name], name != reference, -demands[name].weights

    for name in sorted((name for name in demands if name not in chosen), key=order):
        merits = [merit(name, number) for number in range(len(devices))]
        best = sorted(range(len(devices)), key=merits.__getitem__, reverse=True)[: widths[name]]
        chosen[name] = tuple(sorted(best))
    return chosen


def _shared_out(
    demands: Mapping[str, Demand], chosen: dict[str, tuple[int, ...]], devices: Sequence[Gpu]
) -> Layout:
    shares: dict[str, float] = {}
    turns: dict[TurnGroup, None] = {}
    claims = {}
    for name, demand in demands.items():  # one share holds on all of its GPUs, so the smallest decides
        smallest = min((device.total for n, device in enumerate(devices) if n in chosen[name]), default=0)
        claims[name] = demand.stated_share or demand.usual(len(chosen[name])) / (smallest or 1)
    for number, device in enumerate(devices):
        sharers = {name: demand for name, demand in demands.items() if number in chosen[name]}
        if round(taken := sum(demand.stated_share or 0 for demand in sharers.values()), 6) > 1:
            raise InputError(
                say(
                    "The memory shares of {names} add up to {taken:g} of GPU {number}. Lower memory_share, "
                    "or give them different gpus.",
                    names=", ".join(sharers),
                    taken=taken,
                    number=number,
                )
            )
        at_once, on_this = _divide(sharers, {name: claims[name] for name in sharers}, device)
        shares |= {name: min(share, shares.get(name, 1)) for name, share in on_this.items()}
        if at_once < len(sharers):
            turns[TurnGroup(backends=tuple(sharers), at_once=at_once)] = None
    implied = {one for one, other in itertools.permutations(turns, 2) if _implies(other, one)}
    return Layout(chosen, shares, tuple(group for group in turns if group not in implied))


def _implies(one: TurnGroup, other: TurnGroup) -> bool:
    return set(one.backends) >= set(other.backends) and one.at_once <= other.at_once


def _divide(
    sharers: Mapping[str, Demand], claims: Mapping[str, float], device: Gpu
) -> tuple[int, dict[str, float]]:
    """How many of them the GPU holds at once, and shares with which any so many of them fit."""
    free = device.free / device.total if device.total else 1
    unstated = [name for name, demand in sharers.items() if not demand.stated_share]
    largest, at_once = sorted(claims.values(), reverse=True), len(sharers)
    if any(claims[name] for name in unstated):
        at_once = max(sum(held <= free - HEADROOM for held in itertools.accumulate(largest)), 1)
    if not unstated or (at_once == 1 and free >= IDLE):
        return at_once, {}
    if at_once == 1:
        shares = {name: max(free - HEADROOM, min(claims[name], IDLE * free)) for name in unstated}
    else:
        spare = (free - HEADROOM - sum(largest[:at_once])) / min(at_once, len(unstated))
        shares = {name: claims[name] + spare for name in unstated}
    return at_once, {
        name: max(math.floor(round(s * 100, 6)) / 100, LEAST_SHARE) for name, s in shares.items()
    }
