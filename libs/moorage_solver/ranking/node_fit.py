"""One demand's verdict on one node state."""

from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from moorage_schemas.causes import cause
from moorage_solver.categories import Category
from moorage_solver.inventory.device_set import DeviceUsage
from moorage_solver.inventory.device_view import DeviceView, Reads
from moorage_solver.numa import admission, split
from moorage_solver.pods import qos
from moorage_solver.pods.demand import ClaimDemand, Demand
from moorage_solver.pods.requests import Amounts, is_extended
from moorage_solver.ranking.node_classes import NodeState
from moorage_solver.ranking.policies import Policy, Score
from moorage_solver.search.diagnosis import UNDECIDED, Miss
from moorage_solver.search.problem import Order
from moorage_solver.search.search import Found, Option, Result, Task, search
from moorage_solver.selectors import selection
from moorage_topology.kubelet.state import Admitted
from moorage_topology.nrt import TopologyPolicy as ManagerPolicy

_NOTHING = Admitted()
_FINAL = (Category.SELECTOR, Category.UNDECIDED, Category.POOL)  # no span would help


class Fit(NamedTuple):
    """How a pod fits on a node: the devices that it would get, and how good that is."""

    score: Score  # the search's rank, then the policy's score
    option: Option
    found: Found
    pinned: Admitted


class NodeRemainder(NamedTuple):
    """A node as a pod's claims find it, once its ordinary requests are counted."""

    free: Amounts
    pinned: Admitted
    usage: DeviceUsage


class NodeFitter:
    """Judges one demand on node states: their rules, their resources, and then their devices."""

    def __init__(self, demand: Demand, policy: Policy, anchors: int = 0) -> None:
        self.demand = demand
        self._policy, self.keeps_racks = policy, policy.order is Order.FULLEST
        self._task = Task(demand.claims, demand.align, policy.order, anchors)
        self._requests = dict(demand.requests)
        self._backed = {resource for resource, _ in demand.extended}

    def verdict(self, state: NodeState, network: DeviceUsage, steps: int) -> tuple[Fit | Miss, int]:
        """Return whether the pod fits, and how many steps it took to find out.

        `network` is the usage of the network-attached devices.
        """
        entry = self.enter(state, network)
        if isinstance(entry, Miss):
            return entry, 0
        task = self.task(state)
        found, spent = self._search(task, state, entry, steps)
        if isinstance(found, Found) and (
            shortage := self._shortage(state.device_view, entry, found)
        ):
            thrifty = replace(task, allowance=self._allowance(state.device_view, entry))
            found, more = self._search(thrifty, state, entry, steps)
            spent += more
            if isinstance(found, Miss) and found is not UNDECIDED:
                found = shortage
        return found if isinstance(found, Miss) else self.fit(state, entry, found), spent

    def _search(self, task: Task, state: NodeState, entry: NodeRemainder, steps: int) -> Result:
        found, spent = search(task, state.device_view, entry.usage, steps)
        if isinstance(found, Miss) and found.category not in _FINAL and state.zones:
            wider, more = split.spanned(task, state.device_view, entry.usage, steps)
            found, spent = wider or found, spent + more
        return Result(found, spent)

    def _allowance(self, device_view: DeviceView, entry: NodeRemainder) -> Amounts:
        """Return the most that devices may take of each of the node's own resources."""
        charged = {charge.resource for own in device_view.node_charges for charge in own}
        allowed = dict(entry.free) | dict(self.demand.pod_level)
        return tuple(sorted(item for item in allowed.items() if item[0] in charged))

    def _charged(self, device_view: DeviceView, option: Option) -> Counter[str]:
        claims, total = self.demand.claims, Counter[str]()
        for pick in option.picks:
            containers = claims[pick.claim].containers if pick.claim < len(claims) else 0
            for charge in device_view.node_charges[pick.device]:
                total[charge.resource] += charge.amount(pick.charge, containers)
        return total

    def _shortage(self, device_view: DeviceView, entry: NodeRemainder, found: Found) -> Miss | None:
        """Return why some option would take too much of the node's own resources, if one would."""
        for option in found.options if device_view.charging else ():
            charged = self._charged(device_view, option)
            for name, allowed in self._allowance(device_view, entry):
                if charged[name] > (left := max(0, allowed)):
                    is_pod_level = name in dict(self.demand.pod_level)
                    why = cause(
                        "pod-level-too-small" if is_pod_level else "not-enough", resource=name
                    )
                    detail = cause("devices-need", needs=charged[name], free=left)
                    return Miss(Category.RESOURCES, why, detail, charged[name] - left)
        return None

    def enter(self, state: NodeState, network: DeviceUsage) -> NodeRemainder | Miss:
        """Count all but the pod's claims, and return what that leaves for them."""
        free, zones, device_view = self._admit(state), state.zones, state.device_view
        if isinstance(free, Miss):
            return free
        usage = device_view.joined(state.usage, network)
        if zones is None:
            return NodeRemainder(free, _NOTHING, usage)
        pinned = admission.predict(self.demand.needs, zones.usage)
        if isinstance(pinned, Miss):
            return pinned
        return NodeRemainder(
            free, pinned, admission.beside(pinned, free, zones, device_view, usage)
        )

    def fit(self, state: NodeState, entry: NodeRemainder, found: Found) -> Fit | Miss:
        """Have the policy choose among the options that a search found, and score the result."""
        free, zones, needs = entry.free, state.zones, self.demand.needs
        if state.device_view.charging:
            if shortage := self._shortage(state.device_view, entry, found):
                return shortage
            charged = self._charged(state.device_view, found.options[0])
            covered = dict(self.demand.pod_level)
            free = tuple((n, left if n in covered else left - charged[n]) for n, left in free)
        if zones and zones.devices:
            left = admission.after_claims(free, found.options[0].picks, zones, state.device_view)
            if isinstance(left, Miss):
                return left
            free = left
        score, option = self._policy.choose(state, free, found.options)
        if needs.containers:
            # Alignment comes first, as it does for claims. Zones then refine the policy's main aim.
            is_aligning = zones is not None and zones.usage.kubelet.policy != ManagerPolicy.NONE
            spans = len({each.numa for each in entry.pinned.taken}) if is_aligning else 0
            slack = self._policy.order.value * admission.slack(needs, entry.pinned, zones, free)
            score = (max(1, spans), *score[:1], slack, *score[1:])
        return Fit(found.rank + score, option, found, entry.pinned)

    def rescored(self, state: NodeState, promise: Fit) -> Fit:
        """Score a node as it really is, after its class was judged as if it had plenty free."""
        asked = self._requests
        free = tuple([(name, left - asked.get(name, 0)) for name, left in state.free])
        fit = self.fit(state, NodeRemainder(free, _NOTHING, state.usage), promise.found)
        assert isinstance(fit, Fit)  # only zones can undo what a search has found
        return fit

    def admitted(self, state: NodeState, promise: Fit) -> Fit | None:
        """Do as `rescored` does, unless the node's kubelet would refuse the pod."""
        if not self.demand.needs.containers:
            return self.rescored(state, promise)
        if state.zones and not admission.may_admit(self.demand.needs, state.zones.usage):
            return None
        entry = self.enter(state, DeviceUsage())
        fit = entry if isinstance(entry, Miss) else self.fit(state, entry, promise.found)
        return None if isinstance(fit, Miss) else fit

    def is_let_down(self, promise: Fit, fit: Fit) -> bool:
        """Tell whether another node of the class, with more free, might score better."""
        aims = len(fit.found.rank) + bool(self.demand.needs.containers) + self._policy.weighs_room
        return fit.score[:aims] > promise.score[:aims]

    def barrier(self, state: NodeState) -> Miss | None:
        """Return what keeps the pod off a node, however much is free there."""
        demand = self.demand
        if objection := demand.rules.objection(dict(state.labels), state.taints):
            return Miss(Category.NODE_RULES, objection)
        for nomination in state.nominations:
            if not demand.passes(nomination):
                return Miss(Category.HELD, cause("node-held", nominee=nomination.nominee))
        for why, detail, gap in qos.shortfalls(demand.qos, state.qos) if demand.qos else ():
            return Miss(Category.RESOURCES, why, detail, gap)
        return None

    def _admit(self, state: NodeState) -> Amounts | Miss:
        """Judge all but the devices: return what the node would have left, or why it fails."""
        demand, requests = self.demand, self._requests
        if barrier := self.barrier(state):
            return barrier
        # kube-scheduler does not know what claims have taken of a node's CPUs and memory.
        claimed = state.zones.claimed if state.zones else ()
        if demand.checks_requests or claimed:
            free = dict(state.free)
            for name, amount in demand.requests:
                if not (demand.checks_requests or name in claimed):
                    continue
                left = free.get(name)
                if left is None and is_extended(name) and name not in self._backed:
                    return Miss(Category.RESOURCES, cause("no-extended-resource", resource=name))
                if left is not None and left < amount:
                    return too_little(name, amount, left)
        return tuple([(name, left - requests.get(name, 0)) for name, left in state.free])

    def task(self, state: NodeState) -> Task:
        """Return what to search for. A device plugin serves an extended resource before a class."""
        task = self._task
        if not self._backed:
            return task
        offered = dict(state.totals)
        requests = tuple(
            (subrequest,) for name, subrequest in self.demand.extended if name not in offered
        )
        claims = (*task.claims, ClaimDemand(requests)) if requests else task.claims
        return Task(claims, task.align, task.order, task.anchors)


def too_little(resource: str, asked: int, left: int) -> Miss:
    """Describe a node that has too little of CPU, memory or the like."""
    detail = cause("needs-amount", needs=asked, free=max(left, 0))
    return Miss(Category.RESOURCES, cause("not-enough", resource=resource), detail, asked - left)


def reads_of(demand: Demand, policy: Policy, *, zones: bool) -> Reads:
    """Return what a demand can see of nodes. Those that agree on all of it form one class."""
    constraints = [each for claim in demand.claims for each in claim.constraints]
    constrained = {each.attribute for each in constraints if each.sources is None}
    return Reads(
        selection.joint_reads(
            selection.facts_of(subrequest.selectors).reads for subrequest in demand.subrequests()
        ),
        tuple(sorted(constrained.union(policy.constrained))),
        tuple(sorted(demand.rules.reads())),
        policy.probes,
        zones,
        tuple(sorted({each.sources for each in constraints if each.sources})),
    )
