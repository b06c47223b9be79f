"""One node's NUMA zones, and who holds what of each. Amounts are in nano-units.

What is free in a zone is its `allocatable`, less three things:

    pods    what the kubelet says each holds, or until it does, what was predicted for it
    claims  of Moorage's own driver, which the kubelet knows nothing of
    other   what another exporter reports as used, and no known pod explains

All three are read from stored objects. A stored `available` is a result, and is never read back.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct, structs

from moorage_schemas.meta import Key
from moorage_schemas.nrt import REPORTED_USE, NodeResourceTopology, ReportedUse, Zone
from moorage_schemas.quantity import UNIT, nanos, quantity
from moorage_topology.compute import Share
from moorage_topology.cpuset import format_cpuset, parse_cpuset
from moorage_topology.kubelet.needs import PodNeeds
from moorage_topology.kubelet.state import Admitted, KubeletState, Taken, ZoneState, kubelet_state
from moorage_topology.kubelet.usage import PodName, fingerprint
from moorage_topology.layout import Layout, layout_of
from moorage_topology.nrt import (
    FINGERPRINT,
    FINGERPRINT_METHOD,
    MEMORY_GROUP,
    as_attributes,
    attributes_of,
    numa_zones,
)
from moorage_topology.zones import CPU, is_memory

ByZone = Counter[tuple[int, str]]


class NumaUsage(Struct, frozen=True, cache_hash=True):
    """All that placement needs to know of a node's zones."""

    kubelet: KubeletState  # as the kubelet sees them: without the claims
    claimed: tuple[Taken, ...]
    free: tuple[Taken, ...]  # below zero after an unplug


class NumaAccount:
    """One node's zones, with the pods and claims that hold parts of them."""

    __slots__ = (
        "_absent",
        "_assumed",
        "_assumed_shares",
        "_usage",
        "claims",
        "layout",
        "nrt",
        "pods",
        "reported",
    )

    def __init__(self) -> None:
        self.nrt: NodeResourceTopology | None = None
        self.layout: Layout | None = None
        self.reported = ReportedUse()
        self.pods: dict[PodName, Admitted | None] = {}  # None: it has finished
        self.claims: dict[Key, list[Share]] = {}
        self._usage: NumaUsage | None = None
        # What overlays suppose. It lies over the above, which may change meanwhile.
        self._absent: set[PodName] = set()
        self._assumed: list[Admitted] = []
        self._assumed_shares: list[Share] = []

    @property
    def is_blank(self) -> bool:
        """Whether there is nothing to keep."""
        return not (self.nrt or self.pods or self.claims or self._assumed or self._assumed_shares)

    def describe(self, nrt: NodeResourceTopology | None) -> None:
        """Take in the node's NodeResourceTopology, or its deletion."""
        self.nrt, self._usage = nrt, None
        self.layout = layout_of(nrt) if nrt else None
        self.reported = reported_use(nrt) if nrt else ReportedUse()

    def enter_pod(self, name: PodName, holds: Admitted | None) -> None:
        """Take in a pod with its predicted zones, or with None if it has finished."""
        self.pods[name], self._usage = holds, None

    def drop_pod(self, name: PodName) -> None:
        """Forget a pod that has gone."""
        del self.pods[name]
        self._usage = None

    def enter_claim(self, key: Key, shares: list[Share]) -> None:
        """Take in what a claim holds here. With no shares, the claim is forgotten."""
        self.claims[key], self._usage = shares, None
        if not shares:
            del self.claims[key]

    def assume(self, held: Admitted | Share, sign: int) -> None:
        """Suppose that something more is pinned or claimed, or with -1 stop supposing it."""
        assumed: list[Any] = self._assumed if isinstance(held, Admitted) else self._assumed_shares
        (assumed.append if sign > 0 else assumed.remove)(held)
        self._usage = None

    def set_absent(self, name: PodName, *, is_absent: bool) -> None:
        """Suppose that a pod has gone, though the kubelet still lists it, or stop supposing it."""
        (self._absent.add if is_absent else self._absent.discard)(name)
        self._usage = None

    def holders(self) -> dict[PodName, Admitted]:
        """Return what each unfinished pod holds. The kubelet lists ended ones for a while."""
        holders = {name: holds for name, holds in self.pods.items() if holds is not None}
        for path, shares in self.reported.pods.items():
            namespace, _, name = path.partition("/")
            # A pod may be listed before it is admitted, and then its prediction stands.
            known = self.pods.get((namespace, name), Admitted())
            has_gone = (namespace, name) not in self.pods and path in self.reported.known
            if known is not None and not has_gone:
                holders[namespace, name] = Admitted.of(shares) if shares else known
        return {name: holders[name] for name in sorted(holders.keys() - self._absent)}

    def extended(self) -> tuple[tuple[str, int], ...]:
        """Return the extended resources that the zones have for known pods, in all."""
        left = _amounts(self.nrt, "allocatable") if self.nrt else Counter()
        left.subtract(_total([Admitted.of(self.reported.other)]))
        totals: Counter[str] = Counter()
        for (_, name), amount in left.items():
            totals[name] += amount
        return tuple(sorted((name, max(0, total)) for name, total in totals.items() if "/" in name))

    def claimed_cpus(self) -> frozenset[int]:
        """Return the CPUs that claims hold."""
        return frozenset().union(*(share.request_cpus for share in self._shares()))

    def usage(self) -> NumaUsage | None:
        """Return what is taken and free in each zone, or None if the zones are not known."""
        if self._usage is None and self.nrt:
            pinned = [Admitted.of(self.reported.other), *self.holders().values(), *self._assumed]
            claimed, free = self._claimed(), _amounts(self.nrt, "allocatable")
            free.subtract(claimed)
            free.subtract(_total(pinned))
            kubelet = _idle(kubelet_state(self.nrt)).after(*pinned)
            self._usage = NumaUsage(kubelet, _listed(claimed), _listed(free))
        return self._usage

    def _shares(self) -> list[Share]:
        return [share for shares in self.claims.values() for share in shares] + self._assumed_shares

    def _claimed(self) -> ByZone:
        claimed: ByZone = Counter()
        for share in self._shares():
            amounts = share.amounts
            if share.request_cpus:  # one that has gone offline is no longer in `allocatable`
                zone = self.layout.node(share.numa) if self.layout else None
                amounts = amounts | {CPU: len(share.request_cpus & zone.cpus) * UNIT if zone else 0}
            claimed.update({(share.numa, name): amount for name, amount in amounts.items()})
        return claimed

    def describing(self, nrt: NodeResourceTopology) -> "NumaAccount":
        """Return an account, to read only, of these pods and claims under another NRT."""
        account = NumaAccount()
        account.pods, account.claims = self.pods, self.claims
        account.describe(nrt)
        known = (*account.reported.known, *self.reported.known)
        account.reported = structs.replace(account.reported, known=known)
        return account

    def current(self) -> NodeResourceTopology:
        """Return the NRT with `available`, its memory groups and its fingerprint up to date."""
        nrt, usage, holders = self.nrt, self.usage(), self.holders()
        assert nrt is not None
        assert usage is not None
        ids = {zone.name: numa for numa, zone in numa_zones(nrt).items()}
        free = {(numa, name): amount for numa, name, amount in usage.free}
        groups = {zone.id: zone.memory_group for zone in usage.kubelet.zones}
        zones = (
            _current_zone(zone, ids[zone.name], free, groups) if zone.name in ids else zone
            for zone in nrt.zones
        )
        nrt = structs.replace(nrt, zones=tuple(zones))
        if not (holders or self.reported.fingerprinted):
            return nrt
        stated = attributes_of(nrt) | {FINGERPRINT: fingerprint(holders), FINGERPRINT_METHOD: "all"}
        nrt = structs.replace(nrt, attributes=as_attributes(stated))
        seen = {*self.reported.known, *map("/".join, self.pods)}
        known = tuple(sorted(seen.intersection(self.reported.pods)))
        return with_use(nrt, structs.replace(self.reported, fingerprinted=True, known=known))

    def explain(self, report: NodeResourceTopology) -> ReportedUse:
        """Tell apart, in what another exporter reports as used, known pods from the rest.

        Only a fingerprint proves that the exporter has seen every pod. Without that proof, use that
        was unexplained before stays so, as far as the report leaves room for it.
        """
        holders, stated = self.holders(), attributes_of(report)
        used = _amounts(report, "allocatable")
        used.subtract(_amounts(report, "available"))
        exclusive = [name for name, holds in holders.items() if holds.taken]
        is_proven = stated.get(FINGERPRINT) in (fingerprint(holders), fingerprint(exclusive))
        is_proven &= REPORTED_USE not in report.metadata.annotations  # a patch keeps our own
        before = _total([] if is_proven else [Admitted.of(self.reported.other)])
        known = _total(holders.values())
        other = _listed(
            Counter({at: min(use, max(0, use - known[at], before[at])) for at, use in used.items()})
        )
        # Memory in use whose group is not given is taken to be pinned to its one zone.
        groups = {
            tuple(sorted(parse_cpuset(attributes_of(zone).get(MEMORY_GROUP, "")) | {numa}))
            for numa, zone in numa_zones(report).items()
            if any(each.numa == numa and is_memory(each.resource) and each.amount for each in other)
        }
        shares = Admitted(tuple(each for each in other if each.amount), tuple(sorted(groups)))
        return ReportedUse(self.reported.pods, shares.shares())

    def attribute(self, needs: PodNeeds) -> tuple[Admitted, ReportedUse] | None:
        """Find a running pod's zones in the use that no pod explains, and return the rest of that.

        An exporter does not say who uses what, so this is a guess: the fullest fit of one zone, or
        else zone after zone. None if that use is too little to be the pod's.
        """
        other = Admitted.of(self.reported.other)
        left = _total([other])
        wanted = {name: n for name, n in needs.peak if any(at[1] == name for at in left)}
        zones = sorted({numa for numa, _ in left}, key=lambda numa: (left[numa, CPU], numa))
        enough = [
            numa for numa in zones if all(left[numa, name] >= n for name, n in wanted.items())
        ]
        taken: ByZone = Counter()
        for name, need in wanted.items():
            for numa in enough[:1] or zones[::-1]:
                taken[numa, name] = min(need, left[numa, name])
                need -= taken[numa, name]
            if need:
                return None
        if not taken:
            return None
        own, rest = _listed(+taken), _listed(left - taken)
        groups = other.memory_groups
        remaining = Admitted(rest, _in_use(groups, rest)).shares()
        return Admitted(own, _in_use(groups, own)), structs.replace(self.reported, other=remaining)


def _in_use(
    groups: Iterable[tuple[int, ...]], taken: Iterable[Taken]
) -> tuple[tuple[int, ...], ...]:
    """Return the memory groups in which some of this is."""
    zones = {share.numa for share in taken if is_memory(share.resource)}
    return tuple(group for group in groups if zones.intersection(group))


def reported_use(nrt: NodeResourceTopology) -> ReportedUse:
    """Return what was last reported of a node. Raises `ValueError` unless the NRT is valid."""
    try:
        use = msgspec.json.decode(
            nrt.metadata.annotations.get(REPORTED_USE, "{}"), type=ReportedUse
        )
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    for shares in (use.other, *use.pods.values()):
        Admitted.of(shares)  # raises if an amount is not a quantity
    return use


def with_use(nrt: NodeResourceTopology, use: ReportedUse) -> NodeResourceTopology:
    """Return the NRT with this as what was last reported."""
    annotations = nrt.metadata.annotations | {REPORTED_USE: msgspec.json.encode(use).decode()}
    if use == ReportedUse():
        del annotations[REPORTED_USE]
    return structs.replace(nrt, metadata=structs.replace(nrt.metadata, annotations=annotations))


def _amounts(nrt: NodeResourceTopology, field: str) -> ByZone:
    return Counter(
        {
            (numa, resource.name): nanos(getattr(resource, field))
            for numa, zone in numa_zones(nrt).items()
            for resource in zone.resources
        }
    )


def _total(holders: Iterable[Admitted]) -> ByZone:
    total: ByZone = Counter()
    for numa, name, amount in (each for holds in holders for each in holds.taken):
        total[numa, name] += amount
    return total


def _listed(amounts: ByZone) -> tuple[Taken, ...]:
    return tuple(Taken(*at, amount) for at, amount in sorted(amounts.items()))


def _idle(state: KubeletState) -> KubeletState:
    zones = (
        ZoneState(zone.id, tuple(each._replace(available=each.allocatable) for each in zone.stock))
        for zone in state.zones
    )
    return structs.replace(state, zones=tuple(zones))


def _current_zone(
    zone: Zone, numa: int, free: dict[tuple[int, str], int], groups: Mapping[int, Sequence[int]]
) -> Zone:
    resources = (
        each
        if (left := max(0, free[numa, each.name])) == nanos(each.available)
        else structs.replace(each, available=quantity(left))
        for each in zone.resources
    )
    zone = structs.replace(zone, resources=tuple(resources))
    # One zone alone goes without saying.
    group = format_cpuset(groups[numa]) if len(groups[numa]) > 1 else ""
    if group == attributes_of(zone).get(MEMORY_GROUP, ""):
        return zone
    attributes = as_attributes(attributes_of(zone) | {MEMORY_GROUP: group})
    return structs.replace(zone, attributes=attributes)
