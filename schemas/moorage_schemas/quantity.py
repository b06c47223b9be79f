"""Kubernetes quantities as exact integers.

Kubernetes keeps nine decimal places, so every quantity is a whole number of nano-units.
"""

import math
import re
from fractions import Fraction
from functools import lru_cache

UNIT = 10**9

_DECIMAL = {suffix: power for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)}
_BINARY = {f"{prefix}i": power for power, prefix in enumerate("KMGTPE", 1)}
PATTERN = (
    r"([+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40}))"
    r"(?:[eE]([+-]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]?))"
)
_QUANTITY = re.compile(PATTERN)


@lru_cache(maxsize=8192)
def nanos(quantity: str) -> int:
    """Return a quantity such as `1500m`, `1.5Gi` or `2e3` in nano-units.

    It is rounded away from zero. Raises `ValueError`.
    """
    match = _QUANTITY.fullmatch(quantity)
    if not match:
        raise ValueError(f"{quantity!r} is not a quantity such as 2, 500m or 1.5Gi")
    number, exponent, suffix = match.groups()
    if exponent:
        scale = Fraction(10) ** int(exponent)
    elif suffix in _BINARY:
        scale = Fraction(1024) ** _BINARY[suffix]
    else:
        scale = Fraction(1000) ** _DECIMAL[suffix]
    value = Fraction(number) * scale * UNIT
    return math.ceil(value) if value > 0 else math.floor(value)


@lru_cache(maxsize=8192)
def quantity(amount: int) -> str:
    """Return the shortest exact spelling of so many nano-units."""
    if amount == 0:
        return "0"
    steps = [(1000 ** (power + 3), suffix) for suffix, power in _DECIMAL.items()]
    steps += [(UNIT * 1024**power, suffix) for suffix, power in _BINARY.items()]
    _, text = min(
        (abs(amount) // step, f"{amount // step}{suffix}")
        for step, suffix in steps
        if amount % step == 0
    )
    return text
