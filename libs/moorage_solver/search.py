"""Devices for all of a pod's claims on one node state.

Each `matchAttribute` is settled by trying its values in turn. What remains is a bipartite matching
of wanted devices to free ones, which is exact and needs no backtracking.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from moorage_schemas._resource import MAX_RESULTS
from moorage_solver.demand import Ask, ClaimDemand, Unmeetable
from moorage_solver.devices import Traits, Value
from moorage_solver.lens import Hardware

STEP_BUDGET = 20_000


class Pick(NamedTuple):
    claim: int  # index into the demand's claims
    ask: str
    device: int  # index into the node's devices


class Miss(Struct, frozen=True):
    """Why a node does not do."""

    cause: str  # shared by all nodes that fail in the same way
    detail: str = ""  # this node's numbers
    claim: int | None = None


class _Want(NamedTuple):
    claim: int
    ask: Ask
    count_: int


class _OutOfSteps(Exception):
    pass


@lru_cache(maxsize=65536)
def search(
    claims: tuple[ClaimDemand, ...], hardware: Hardware, busy: int
) -> tuple[Pick, ...] | Miss:
    """Raises `Unmeetable` for a broken selector."""
    wants, candidates = [], []
    for index, claim in enumerate(claims):
        for ask, *_ in claim.requests:
            matching = sum(1 << i for i, d in enumerate(hardware.devices) if _eligible(ask, d))
            count, free = ask.count or max(1, matching.bit_count()), matching & ~busy
            if free.bit_count() < count:
                detail = f"needs {count}; has {free.bit_count()} free of {matching.bit_count()}"
                return Miss(f"too few {ask.device_class} devices for {ask.name}", detail, index)
            wants.append(_Want(index, ask, count))
            candidates.append(free)
        if sum(want.count_ for want in wants if want.claim == index) > MAX_RESULTS:
            return Miss(f"more than {MAX_RESULTS} devices in one claim", claim=index)
    rules = [(i, rule) for i, claim in enumerate(claims) for rule in claim.constraints]
    steps = iter(range(STEP_BUDGET))

    def settle(depth: int, masks: list[int]) -> tuple[Pick, ...] | None:
        if next(steps, None) is None:
            raise _OutOfSteps
        picks = _match(wants, masks)
        if picks is None or depth == len(rules):
            return picks
        index, rule = rules[depth]
        for same in _by_value(hardware, rule.attribute):
            narrowed = [
                mask & same if want.claim == index and want.ask.name in rule.asks else mask
                for want, mask in zip(wants, masks, strict=True)
            ]
            if (picks := settle(depth + 1, narrowed)) is not None:
                return picks
        return None

    if _match(wants, candidates) is None:
        return Miss("too few devices for all requests together")
    try:
        picks = settle(0, candidates)
    except _OutOfSteps:
        return Miss("undecided: the search ran out of steps")
    attributes = ", ".join(sorted({rule.attribute for _, rule in rules}))
    return Miss(f"no free devices that agree on {attributes}") if picks is None else picks


@lru_cache(maxsize=65536)
def _eligible(ask: Ask, device: Traits) -> bool:
    from moorage_solver import cel

    try:
        return all(cel.selector(expression).matches(device) for expression in ask.selectors)
    except cel.SelectorError as error:
        raise Unmeetable(f"request {ask.name}: a selector fails: {error}") from None


def _by_value(hardware: Hardware, attribute: str) -> list[int]:
    masks: dict[Value, int] = {}
    for index, device in enumerate(hardware.devices):
        if value := device.attribute(attribute):
            masks[value] = masks.get(value, 0) | 1 << index
    return list(masks.values())


def _match(wants: list[_Want], masks: list[int]) -> tuple[Pick, ...] | None:
    owner: dict[int, int] = {}

    def extend(want: int, tried: set[int]) -> bool:
        for device in sorted(_bits(masks[want]), key=owner.__contains__):
            if device not in tried and owner.get(device) != want:
                tried.add(device)
                if device not in owner or extend(owner[device], tried):
                    owner[device] = want
                    return True
        return False

    if not all(extend(i, set()) for i, want in enumerate(wants) for _ in range(want.count_)):
        return None
    ordered = sorted((want, device) for device, want in owner.items())
    return tuple(Pick(wants[i].claim, wants[i].ask.name, device) for i, device in ordered)


def _bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
