"""A backend's `quantised` key: how many bits of precision its weights are declared to have."""

import re
from collections.abc import Mapping
from typing import Any

USUAL_BITS = 4
_BITS = range(2, 9)
_EIGHT_BIT_FLOAT = 5
"""It has three bits of mantissa, and so rounds about as much as a 5-bit integer does."""
_WIDTH = re.compile(r"(?<![a-z])(?:i?q|u?int|(?:mx|nv)?fp|float|nf|w)(\d+)|(\d+)[-_ ]?bit|^(\d+)$")
_FLOATS = re.compile(r"(?:fp|float)8(?!\d)|e4m3|e5m2")
_WITHOUT_A_WIDTH = ("awq", "gptq")


def bits_of(declared: object) -> int:
    """Of `true`, a number of bits, or a scheme's name. Of several widths in a name, the coarsest counts."""
    name = str(declared).strip().lower()
    widths = [int("".join(groups)[:3]) for groups in _WIDTH.findall(name)]
    usable = [bits for bits in widths if bits in _BITS] + [_EIGHT_BIT_FLOAT] * bool(_FLOATS.search(name))
    if usable:
        return min(usable)
    if not widths and (declared is True or any(scheme in name for scheme in _WITHOUT_A_WIDTH)):
        return USUAL_BITS
    raise ValueError('must be true, a number of bits from 2 to 8, or a name such as "Q4_K_M", "awq" or "fp8"')


def declared_bits(*configs: Mapping[str, Any]) -> int | None:
    """The fewest that any of these stored configs declares."""
    return min((bits_of(config["quantised"]) for config in configs if config.get("quantised")), default=None)
