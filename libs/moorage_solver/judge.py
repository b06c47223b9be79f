"""One demand's verdict on one node state."""

from typing import NamedTuple

from moorage_schemas._quantity import quantity
from moorage_solver import selection
from moorage_solver.demand import ClaimDemand, Demand
from moorage_solver.hardware import Reads
from moorage_solver.lens import NodeState
from moorage_solver.misses import Category, Miss
from moorage_solver.policies import Policy, Score
from moorage_solver.requests import Amounts, is_extended
from moorage_solver.search import Found, Option, Task, search
from moorage_solver.shelf import Usage


class Fit(NamedTuple):
    score: Score  # the search's rank, then the policy's score
    option: Option
    found: Found


class Judge:
    def __init__(self, demand: Demand, policy: Policy, anchors: int = 0) -> None:
        self.demand = demand
        self._policy = policy
        self._task = Task(demand.claims, demand.align, policy.order, anchors)
        self._requests = dict(demand.requests)
        self._backed = {resource for resource, _ in demand.extended}

    def verdict(self, state: NodeState, afar: Usage, steps: int) -> tuple[Fit | Miss, int]:
        """With the steps that it took. `afar` is the usage of the network-attached devices."""
        free = self.admit(state)
        if isinstance(free, Miss):
            return free, 0
        usage = state.hardware.joined(state.usage, afar)
        found, spent = search(self.task(state), state.hardware, usage, steps)
        if isinstance(found, Miss):
            return found, spent
        score, option = self._policy.choose(state, free, found.options)
        return Fit(found.rank + score, option, found), spent

    def admit(self, state: NodeState) -> Amounts | Miss:
        """All but the devices: what the node would have left, or why it will not do."""
        demand, requests = self.demand, self._requests
        if objection := demand.rules.objection(dict(state.labels), state.taints):
            return Miss(Category.NODE_RULES, objection)
        if demand.checks_requests:
            free = dict(state.free)
            for name, amount in demand.requests:
                left = free.get(name)
                if left is None and is_extended(name) and name not in self._backed:
                    return Miss(
                        Category.RESOURCES, f"no {name}, by a device plugin or a DeviceClass"
                    )
                if left is not None and left < amount:
                    detail = f"needs {quantity(amount)}; has {quantity(max(left, 0))} free"
                    return Miss(Category.RESOURCES, f"not enough {name}", detail, amount - left)
        return tuple([(name, left - requests.get(name, 0)) for name, left in state.free])

    def task(self, state: NodeState) -> Task:
        """An extended resource comes from the node's device plugin if it has one."""
        task = self._task
        if not self._backed:
            return task
        offered = dict(state.totals)
        requests = tuple((ask,) for name, ask in self.demand.extended if name not in offered)
        claims = (*task.claims, ClaimDemand(requests)) if requests else task.claims
        return Task(claims, task.align, task.order, task.anchors)


def reads_of(demand: Demand, policy: Policy) -> Reads:
    constrained = {each.attribute for claim in demand.claims for each in claim.constraints}
    return Reads(
        selection.joint_reads(selection.needs(ask.selectors).reads for ask in demand.asks()),
        tuple(sorted(constrained.union(policy.constrained))),
        tuple(sorted(demand.rules.reads())),
        policy.probes,
    )
