"""Sets of CPU or NUMA ids, in the kernel's two spellings."""

import re
from collections.abc import Iterable
from itertools import groupby

MAX_ID = 8191  # the most CPUs that Linux can be built for

_RANGE = re.compile(r"([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?")
_MASK = re.compile(r"[0-9a-fA-F]{1,2048}(?:,[0-9a-fA-F]{8}){0,255}")


def parse_cpuset(text: str) -> frozenset[int]:
    """Return the ids in a list such as `0-3,8`. Raises `ValueError`."""
    ids: set[int] = set()
    for part in filter(None, (part.strip() for part in text.split(","))):
        match = _RANGE.fullmatch(part)
        if not match:
            raise ValueError(f"{text[:60]!r} is not a list such as 0-3,8")
        first, last = int(match[1]), int(match[2] or match[1])
        if first > last:
            raise ValueError(f"the range {part} runs backwards")
        if last > MAX_ID:
            raise ValueError(f"{last} is above the highest id, {MAX_ID}")
        ids.update(range(first, last + 1))
    return frozenset(ids)


def parse_mask(text: str) -> frozenset[int]:
    """Return the ids in a mask such as `00000000,0000ff00`. Raises `ValueError`."""
    if not _MASK.fullmatch(text):
        raise ValueError(f"{text[:60]!r} is not a mask such as 00000000,0000ff00")
    bits = f"{int(text.replace(',', ''), 16):b}"[::-1]
    return frozenset(index for index, bit in enumerate(bits[: MAX_ID + 1]) if bit == "1")


def format_cpuset(ids: Iterable[int]) -> str:
    """Return the ids as the kernel would list them, such as `0-3,8`."""
    parts = []
    for _, run in groupby(enumerate(sorted(set(ids))), lambda pair: pair[1] - pair[0]):
        first, *rest = (member for _, member in run)
        parts.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(parts)
