"""Whether the kubelet will admit a pod, and from which NUMA zones it will serve it.

The Topology Manager chooses a set of nodes for each container, or one for the pod, and the CPU,
device and memory managers then allocate by it. Only resources that some zone lists take part.
Of the policy options, `full-pcpus-only` and `prefer-closest-numa-nodes` are followed.
"""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from moorage_schemas.causes import Cause, cause
from moorage_schemas.quantity import UNIT, quantity
from moorage_topology.kubelet import _hints
from moorage_topology.kubelet._hints import Demand, Row, mask_of, members
from moorage_topology.kubelet.needs import Amounts, ContainerNeeds, PodNeeds
from moorage_topology.kubelet.state import Admitted, KubeletState, Taken, ZoneAmounts
from moorage_topology.nrt import Scope, TopologyPolicy
from moorage_topology.zones import CPU, is_memory, numa_name

_ZONES_SHOWN = 4


class Refused(Struct, frozen=True):
    """Why the kubelet would turn a pod away."""

    cause: Cause
    detail: str = ""  # which container lacks what


class _Refusal(Exception):
    """The Topology Manager's policy turns the pod away."""


class _NotWholeCores(Exception):
    """The kubelet's SMTAlignmentError."""


class _Hint(Struct, frozen=True):
    mask: int = 0  # no nodes means anywhere
    preferred: bool = False


def admit(needs: PodNeeds, state: KubeletState) -> Admitted | Refused:
    """Return what the kubelet would pin for a pod, or why it would refuse it."""
    if not (needs.containers and state.zones):
        return Admitted()
    kubelet = _Kubelet(state)
    try:
        whole_pod = kubelet.align("the pod", needs.peak) if state.scope == Scope.POD else None
        for container in needs.containers:
            who = f"container {container.name}"
            kubelet.allocate(who, container, whole_pod or kubelet.align(who, container.amounts))
    except _Refusal as refusal:
        return Refused(cause("kubelet-policy", policy=str(state.policy)), str(refusal))
    except _NotWholeCores as refusal:
        return Refused(cause("kubelet-whole-cores"), str(refusal))
    except _hints.TooManySets:
        return Refused(cause("too-many-zones", zones=len(state.zones)))
    return kubelet.result()


class _Kubelet:
    """The state of the kubelet's managers while one pod is admitted."""

    def __init__(self, state: KubeletState) -> None:
        self.policy = state.policy
        self.options = state.options
        self.ids = [zone.id for zone in state.zones]
        stocks = [{stock.resource: stock for stock in zone.stock} for zone in state.zones]
        self.stock = {
            name: [zone.get(name) or ZoneAmounts(name, 0, 0, 0) for zone in stocks]
            for name in sorted({name for zone in stocks for name in zone})
        }
        self.free = {name: [s.available for s in row] for name, row in self.stock.items()}
        # What init containers have left behind: CPUs and devices by node, memory by set of nodes.
        self.left = {name: [0] * len(stocks) for name in self.stock}
        self.memory_groups: dict[int, Counter[str]] = {
            mask_of(n for n, numa in enumerate(self.ids) if numa in zone.memory_group): Counter()
            for zone in state.zones
            if zone.memory_group
        }
        self.own_groups: set[int] = set()

    def result(self) -> Admitted:
        taken = (
            Taken(numa, name, row[n].available - self.free[name][n])
            for n, numa in enumerate(self.ids)
            for name, row in self.stock.items()
        )
        groups = (tuple(self.ids[n] for n in members(mask)) for mask in sorted(self.own_groups))
        return Admitted(tuple(item for item in taken if item.amount), tuple(groups))

    def demands(self, amounts: Amounts) -> list[Demand]:
        everywhere = (1 << len(self.ids)) - 1
        demands, memory = [], []
        for name, need in amounts:
            if name not in self.stock:
                continue
            free, left, stock = self.free[name], self.left[name], self.stock[name]
            if is_memory(name):
                memory.append(
                    Row(name, need, free, [max(s.allocatable, s.available) for s in stock])
                )
                continue
            # Reserved CPUs and unhealthy devices count towards what a node could hold.
            whole = [max(s.capacity, s.available) for s in stock]
            row = Row(name, need, [a + b for a, b in zip(free, left, strict=True)], whole)
            nodes = mask_of(n for n, has in enumerate(whole) if has) if name == CPU else everywhere
            demands.append(Demand((row,), nodes, mask_of(n for n, has in enumerate(left) if has)))
        if memory:
            grouped = {n for group in self.memory_groups for n in members(group)}
            demands.append(
                Demand(tuple(memory), everywhere ^ mask_of(grouped), 0, self.memory_groups)
            )
        return demands

    def align(self, who: str, amounts: Amounts) -> _Hint:
        demands = self.demands(amounts)
        if not demands or self.policy == TopologyPolicy.NONE:
            return _Hint()
        if self.policy == TopologyPolicy.SINGLE_NUMA_NODE:
            mask = _hints.lowest(demands, 1)  # a node that has enough free would do when empty
        else:
            mask = _hints.preferred(demands, self.options.distances)
        if mask:
            return _Hint(mask, preferred=True)
        if self.policy == TopologyPolicy.BEST_EFFORT:
            return _Hint(_hints.not_preferred(demands, self.options.distances))
        raise _Refusal(self.why_not_aligned(who, demands))

    def allocate(self, who: str, container: ContainerNeeds, hint: _Hint) -> None:
        for demand in self.demands(container.amounts):
            if self.policy != TopologyPolicy.NONE and _is_short(demand):
                raise _Refusal(self.shortage(who, demand))
            if demand.rows[0].resource == CPU and self.options.threads_per_core:
                self.check_whole_cores(who, demand.rows[0].need // UNIT)
            if is_memory(demand.rows[0].resource):
                self.take_memory(demand, self.memory_nodes(who, demand, hint), container)
            else:
                self.take(demand.rows[0], hint.mask, container)

    def check_whole_cores(self, who: str, count: int) -> None:
        """Refuse a count of CPUs that the free whole cores cannot make up.

        The kubelet counts over the whole node, and leaves out what init containers held.
        """
        threads = self.options.threads_per_core
        if count % threads:
            cores = f"whole cores of {threads} threads"
            raise _NotWholeCores(f"{who} needs {count} cpu, which is not {cores}")
        zones = zip(self.free[CPU], self.options.reserved_siblings, strict=True)
        free = sum(max(0, amount // UNIT - siblings) for amount, siblings in zones)
        if count > free:
            raise _NotWholeCores(f"{who} needs {count} cpu, and whole cores have {free} free")

    def take(self, row: Row, mask: int, container: ContainerNeeds) -> None:
        """Take CPUs or devices from the chosen nodes first, and from the fullest of those first."""
        free, left = self.free[row.resource], self.left[row.resource]
        got = [0] * len(free)
        if row.resource != CPU:  # devices are reused wherever they are
            got = _fill(row.need, left, range(len(free)))
        for nodes in members(mask), [n for n in range(len(free)) if not mask >> n & 1]:
            nodes.sort(key=lambda n: row.free[n] - got[n])
            for n in nodes if row.resource == CPU else ():  # untouched nodes go whole, and first
                if row.free[n] == row.whole[n] <= row.need - sum(got):
                    got[n] = row.free[n]
            for n in nodes:
                got[n] += min(row.free[n] - got[n], row.need - sum(got))
        for n, amount in enumerate(got):
            reused = min(left[n], amount)
            free[n] -= amount - reused
            left[n] += (amount if container.exits_first else 0) - reused

    def memory_nodes(self, who: str, demand: Demand, hint: _Hint) -> int:
        """Return the nodes for a container's memory: the hint's, and more if those have too little.

        Sets that hold pinned memory may not overlap.
        """
        mask: int | None = hint.mask
        if not all(row.free_in(hint.mask) >= row.need for row in demand.rows):
            mask = _hints.narrowest(demand, including=hint.mask)
            if mask and hint.preferred and mask.bit_count() != demand.preferred_width():
                mask = None
        if mask and demand.allows(mask):
            return mask
        if self.policy == TopologyPolicy.NONE:
            return 0
        raise _Refusal(f"{who} needs {_asked([demand])}, but {self.memory_in_use()}")

    def take_memory(self, demand: Demand, mask: int, container: ContainerNeeds) -> None:
        left = self.memory_groups.setdefault(mask, Counter()) if mask else Counter()
        self.own_groups |= {mask} - {0}
        for row in demand.rows:
            reused = min(left[row.resource], row.need)
            left[row.resource] += (row.need if container.exits_first else 0) - reused
            got = _fill(row.need - reused, row.free, members(mask) or range(len(self.ids)))
            self.free[row.resource] = [a - b for a, b in zip(row.free, got, strict=True)]

    def why_not_aligned(self, who: str, demands: list[Demand]) -> str:
        if short := next(filter(_is_short, demands), None):
            return self.shortage(who, short)
        single = self.policy == TopologyPolicy.SINGLE_NUMA_NODE
        widths = [1 if single else demand.preferred_width() or 1 for demand in demands]
        if len(set(widths)) > 1:
            wide, narrow = (demands[widths.index(pick(widths))] for pick in (max, min))
            return (
                f"{who} needs {_zones(max(widths))} for {_asked([wide])} but "
                f"{_zones(min(widths))} for {_asked([narrow])}, and they must be the same"
            )
        # One resource that fails alone says more than all of them together.
        blamed = next(([d] for d in demands if not _hints.lowest([d], widths[0])), demands)
        text = f"{who} needs {_asked(blamed)} in {_zones(widths[0])}"
        if pinned := {n for demand in blamed for n in members(demand.required)}:
            text += f", with an init container's share on {self.names(mask_of(pinned))}"
        everywhere = (1 << len(self.ids)) - 1
        ungrouped = [Demand(d.rows, everywhere, d.required) for d in blamed]
        if _hints.lowest(ungrouped, widths[0]):
            return f"{text}, but {self.memory_in_use()}"
        return f"{text}; free: {self.free_by_zone(blamed)}"

    def shortage(self, who: str, demand: Demand) -> str:
        free = " and ".join(_number(row.resource, sum(row.free)) for row in demand.rows)
        return f"{who} needs {_asked([demand])}, and all zones together have {free} free"

    def free_by_zone(self, demands: list[Demand]) -> str:
        rows = [row for demand in demands for row in demand.rows]
        order = sorted(range(len(self.ids)), key=lambda n: [-row.free[n] for row in rows])
        shown = [
            f"{self.names(1 << n)} has " + ", ".join(_number(r.resource, r.free[n]) for r in rows)
            for n in sorted(order[:_ZONES_SHOWN])
        ]
        more = len(order) - len(shown)
        return "; ".join([*shown, f"{more} more zones"] if more else shown)

    def memory_in_use(self) -> str:
        groups = ", ".join(map(self.names, sorted(self.memory_groups)[:_ZONES_SHOWN]))
        return f"memory is already pinned to {groups}, and such sets of zones may not overlap"

    def names(self, mask: int) -> str:
        return "+".join(numa_name(self.ids[n]) for n in members(mask))


def _fill(need: int, free: Sequence[int], nodes: Sequence[int]) -> list[int]:
    got = [0] * len(free)
    for n in nodes:
        got[n] = min(free[n], need)
        need -= got[n]
    return got


def _is_short(demand: Demand) -> bool:
    return any(
        sum(row.free) + sum(left.get(row.resource, 0) for left in demand.groups.values()) < row.need
        for row in demand.rows
    )


def _asked(demands: list[Demand]) -> str:
    rows = (row for demand in demands for row in demand.rows)
    return ", ".join(f"{_number(row.resource, row.need)} {row.resource}" for row in rows)


def _number(resource: str, amount: int) -> str:
    if not is_memory(resource) and amount % UNIT == 0:
        return str(amount // UNIT)
    mebibyte = UNIT << 20
    return quantity(amount - amount % mebibyte if amount >= 1024 * mebibyte else amount)


def _zones(count: int) -> str:
    return "one NUMA zone" if count == 1 else f"{count} NUMA zones"
