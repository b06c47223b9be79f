"""The nodes that a pod is kept off by other pods, as kube-scheduler's filters have it."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from moorage_schemas.causes import Cause, cause
from moorage_schemas.core import Pod
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.pods.neighbour_rules import (
    NO_RULES,
    Affinity,
    AntiAffinity,
    NeighbourRules,
    Spread,
    neighbour_rules,
)
from moorage_solver.pods.pod_selectors import PodSelector


class Bar(NamedTuple):
    """The nodes that one rule keeps a pod off."""

    nodes: Collection[str]
    cause: Cause
    lifted_by: PodSelector | None = None  # pods whose coming may lift it


class Relations(NamedTuple):
    """What a pod has to do with other pods. Those that agree on it have the same bars."""

    rules: NeighbourRules = NO_RULES
    matched_by: frozenset[PodSelector] = frozenset()  # of its own rules, and of others'


UNRELATED = Relations()


def relations_of(fleet: Fleet, pod: Pod) -> Relations:
    """Return a pod's relations to those that are placed."""
    rules, repelling = neighbour_rules(pod), fleet.neighbours.repelling(pod)
    if rules is NO_RULES and not repelling:
        return UNRELATED
    own = (each for each in rules.selectors() if fleet.neighbours.selects(each, pod))
    return Relations(rules, frozenset([*own, *(each.selector for each in repelling)]))


def bars(fleet: Fleet, pod: Pod) -> list[Bar]:
    """Return each rule that keeps a pod off some nodes now, under whatever overlay is open."""
    rules, repelling = neighbour_rules(pod), fleet.neighbours.repelling(pod)
    if rules is NO_RULES and not repelling:
        return []
    return [each for each in _bars(fleet, pod, rules, repelling) if each.nodes]


def barred(found: Collection[Bar]) -> set[str]:
    """Return the nodes that any of some bars covers."""
    return set[str]().union(*(each.nodes for each in found))


def _bars(
    fleet: Fleet, pod: Pod, rules: NeighbourRules, repelling: dict[AntiAffinity, Collection[str]]
) -> Iterator[Bar]:
    neighbours, domains = fleet.neighbours, fleet.domains
    for port in rules.ports:
        why = cause("host-port-taken", port=port.port, protocol=port.protocol)
        yield Bar(set(neighbours.holding(port)), why)
    if pod.spec.node_name:  # it has only the kubelet's checks to pass
        return
    for selector, key in rules.anti_affinity:
        yield Bar(
            domains.around(neighbours.selected(selector), key), cause("anti-affinity", key=key)
        )
    for key in sorted({each.key for each in repelling}):
        nodes = (node for each, own in repelling.items() if each.key == key for node in own)
        yield Bar(domains.around(nodes, key), cause("others-anti-affinity", key=key))
    if rules.affinity:
        yield from _by_affinity(fleet, pod, rules.affinity)
    for spread in rules.spreads:
        yield from _by_spread(fleet, pod, spread, tuple(each.key for each in rules.spreads))


def _by_affinity(fleet: Fleet, pod: Pod, affinity: Affinity) -> Iterator[Bar]:
    selector, domains = affinity.selector, fleet.domains
    near = [domains.around(fleet.neighbours.selected(selector), key) for key in affinity.keys]
    # Of pods that are to be near each other, the first may go to any domain.
    is_first = not any(near) and fleet.neighbours.selects(selector, pod)
    for key, nodes in zip(affinity.keys, near, strict=True):
        yield Bar(domains.of(key).get(None, ()), cause("lacks-affinity-key", key=key))
        if not is_first:
            yield Bar(domains.nodes - nodes, cause("pod-affinity", key=key), selector)


def _by_spread(fleet: Fleet, pod: Pod, spread: Spread, keys: tuple[str, ...]) -> Iterator[Bar]:
    selector, key, domains = spread.selector, spread.key, fleet.domains
    by_value = domains.of(key)
    yield Bar(by_value.get(None, ()), cause("lacks-spread-key", key=key))
    eligible, counts = domains.passing(spread.nodes, keys), Counter[str | None]()
    for node, pods in fleet.neighbours.selected(selector).items():
        if node in eligible:
            counts[domains.value(node, key)] += pods
    others = (nodes for value, nodes in by_value.items() if value not in counts)
    has_empty = len(counts) < spread.min_domains or not all(map(eligible.isdisjoint, others))
    most = spread.max_skew + (0 if has_empty else min(counts.values()))
    most -= fleet.neighbours.selects(selector, pod)
    full = (by_value[value] for value, pods in counts.items() if pods > most)
    yield Bar(set[str]().union(*full), cause("spread", key=key, skew=spread.max_skew), selector)
