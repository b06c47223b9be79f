"""Folds the states of a node that differ only in which of like devices are taken into one.

Of eight GPUs on four PCIe roots, 256 sets can be busy, but only 21 kinds of set. Devices nest in
places, and two places that are built alike can be swapped. So sorting them by how they are used
gives one state to stand for all. Devices that do not nest, or have counters or derived attributes,
are not folded.

Links nest if they part the GPUs into islands, as hives and bridged pairs do. Those of a ring or a
mesh do not. There the swaps that keep every link and place are listed, and each is tried.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, combinations
from operator import itemgetter
from typing import NamedTuple

from msgspec import Struct

from moorage_solver.inventory.device_set import DeviceUsage, Vector
from moorage_solver.inventory.device_view import DeviceView
from moorage_solver.inventory.links import Links
from moorage_solver.levels import Level
from moorage_solver.masks import bits, by_key, union

_MOST_DEVICES = 256
_MOST_SWAPPED = 32  # devices, where they do not nest
_MOST_SWAPS = 256
_SWAPPING_STEPS = 20_000

_Roles = dict[int, set[Hashable]]  # all that each set of devices is: a place, a value, a device
_Use = tuple[int, int, Vector]  # of one device


class CanonicalUsage(NamedTuple):
    """The usage that stands for all like ones, and the way back to the real devices."""

    usage: DeviceUsage
    devices: tuple[int, ...] | None  # the real device behind each of its own; None: the same


class _Place(Struct, frozen=True, eq=False):
    form: int  # equal for places that can be swapped
    devices: tuple[int, ...]  # in an order that is the same for all of one form
    parts: "tuple[_Place, ...]"  # by form; none for a single device


@lru_cache(maxsize=65536)
def canonical_usage(device_view: DeviceView, usage: DeviceUsage) -> CanonicalUsage:
    """Return the one usage that stands for all that mirror this one."""
    whole = _nesting(device_view)
    swaps = _swaps(device_view) if whole is None else ()
    if whole is None and not swaps:
        return CanonicalUsage(usage, None)

    def use(device: int) -> _Use:
        """Return a key that sorts the most used first, so that an idle node stays as it is."""
        stock = device_view.own[device]
        left = () if stock is None else usage.left[stock]
        return -(usage.busy >> device & 1), -(usage.shared >> device & 1), left

    uses = list(map(use, range(device_view.own_devices)))
    if whole is None:
        real = min(swaps, key=lambda swap: [uses[device] for device in swap])
    else:
        arranged = _arranged(whole, tuple([uses[device] for device in whole.devices]))[1]
        real = tuple([source for _, source in sorted(zip(whole.devices, arranged, strict=True))])
    busy = shared = 0
    left = list(usage.left)
    for device, source in enumerate(real):
        busy |= (usage.busy >> source & 1) << device
        shared |= (usage.shared >> source & 1) << device
        if (stock := device_view.own[device]) is not None:
            left[stock] = uses[source][2]
    folded = DeviceUsage(busy, shared, tuple(left))
    return CanonicalUsage(usage, None) if folded == usage else CanonicalUsage(folded, real)


@lru_cache(maxsize=4096)
def _arranged(place: _Place, uses: tuple[_Use, ...]) -> tuple[tuple[_Use, ...], tuple[int, ...]]:
    """Sort a place's like parts by their use. Return the uses and the devices in that order."""
    if not place.parts:
        return uses, place.devices
    parts, start = [], 0
    for part in place.parts:
        end = start + len(part.devices)
        parts.append((part.form, *_arranged(part, uses[start:end])))
        start = end
    parts.sort(key=itemgetter(0, 1))
    _, sorted_uses, devices = zip(*parts, strict=True)
    return tuple(chain(*sorted_uses)), tuple(chain(*devices))


@lru_cache(maxsize=1024)
def _nesting(device_view: DeviceView) -> _Place | None:
    """Return the node as a tree of places, or None if it cannot be folded."""
    roles, islands = _roles(device_view), _islands(device_view.topology.links)
    if roles is None or islands is None:
        return None
    for strength, island in islands:
        roles.setdefault(island, set()).add(("island", strength))
    larger_first = sorted(roles, key=lambda mask: (-mask.bit_count(), mask))
    if any(one & other not in (0, one, other) for one in roles for other in roles):
        return None
    forms: dict[Hashable, int] = {}

    def place(mask: int) -> _Place:
        parts, rest = [], mask
        for inner in larger_first:
            if inner and inner != mask and not inner & ~rest:
                parts.append(place(inner))
                rest &= ~inner
        parts.sort(key=lambda part: (part.form, min(part.devices)))
        form = forms.setdefault((frozenset(roles[mask]), *(p.form for p in parts)), len(forms))
        devices = tuple(device for part in parts for device in part.devices)
        return _Place(form, devices or tuple(bits(mask)), tuple(parts))

    return place(device_view.local)


def _roles(device_view: DeviceView) -> _Roles | None:
    """Return the sets of devices that a search can tell apart, or None if it sees more."""
    count, topology = device_view.own_devices, device_view.topology
    if device_view.drawing or device_view.derived:
        return None
    if count != len(device_view.traits) or not 1 < count <= _MOST_DEVICES:
        return None
    far_apart = {d for i, row in enumerate(topology.distances) for d in row[:i] + row[i + 1 :]}
    roles: _Roles = {device_view.local: set()}
    roles |= {1 << device: {_traits(device_view, device)} for device in range(count)}
    places = zip(Level, topology.places, strict=True)
    for family, masks in (*places, *device_view.values.items()):
        for index, mask in enumerate(masks):
            is_unique = family is Level.NUMA and len(far_apart) > 1
            roles.setdefault(mask, set()).add((family, index if is_unique else masks.count(mask)))
    for size, partition in topology.partitions:
        roles[partition].add(("partition", size))
    return roles


def _islands(links: Links) -> list[tuple[int, int]] | None:
    """Return the sets whose GPUs all have links of some strength, if they tell all of the links."""
    gpus, islands = list(bits(links.gpus)) if links.strengths else [], []
    for strength in sorted({links.strengths[a][b] for a, b in combinations(gpus, 2)} - {0}):
        reaches = by_key(
            [union(1 << other for other, own in enumerate(row) if own >= strength)]
            if links.gpus >> device & 1
            else []
            for device, row in enumerate(links.strengths)
        )
        if any(reach != members for reach, members in reaches.items()):
            return None
        islands += [(strength, island) for island in reaches]
    return islands


@lru_cache(maxsize=1024)
def _swaps(device_view: DeviceView) -> Sequence[tuple[int, ...]]:
    """Return orders of the devices under which the node looks the same, its own order first."""
    count, strengths = device_view.own_devices, device_view.topology.links.strengths
    if not strengths or count > _MOST_SWAPPED or (roles := _roles(device_view)) is None:
        return ()

    def relation(one: int, other: int) -> Hashable:
        pair = 1 << one | 1 << other
        around = ((m.bit_count(), frozenset(own)) for m, own in roles.items() if not pair & ~m)
        return strengths[one][other], frozenset(around)

    numbers: dict[Hashable, int] = {}
    related = [
        [numbers.setdefault(relation(one, other), len(numbers)) for other in range(count)]
        for one in range(count)
    ]
    swaps: list[tuple[int, ...]] = []
    for _, swap in zip(range(_SWAPPING_STEPS), _partial_swaps(related, ()), strict=False):
        if len(swap) == count and all(
            roles.get(union(1 << swap[device] for device in bits(mask))) == own
            for mask, own in roles.items()
        ):
            swaps.append(swap)
            if len(swaps) == _MOST_SWAPS:
                break
    return swaps


def _partial_swaps(related: list[list[int]], start: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Yield each longer order in which every two devices are related as those they stand for."""
    wanted = related[len(start)][: len(start) + 1]
    for device, row in enumerate(related):
        if device not in start and wanted == [row[other] for other in (*start, device)]:
            yield (longer := (*start, device))
            if len(longer) < len(related):
                yield from _partial_swaps(related, longer)


def _traits(device_view: DeviceView, device: int) -> Hashable:
    stock = device_view.own[device]
    return (
        device_view.traits[device],
        device_view.taints[device],
        device_view.with_binding_conditions >> device & 1,
        device_view.undeclared >> device & 1,
        device_view.topology.links.gpus >> device & 1,
        device_view.node_charges[device],
        None if stock is None else device_view.stocks[stock],
        tuple(mask >> device & 1 for mask in device_view.probes.values()),
    )
