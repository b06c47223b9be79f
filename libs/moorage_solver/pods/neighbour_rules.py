"""A pod's hard rules about other pods: affinity, anti-affinity, spread and host ports."""

from typing import NamedTuple

from msgspec.json import encode

from moorage_schemas.core import Pod
from moorage_schemas.loose import read
from moorage_schemas.neighbours import (
    HARD_SPREAD,
    AffinityTerms,
    PodAffinityTerm,
    SpreadConstraint,
    SpreadConstraints,
)
from moorage_solver.pods.node_rules import NodeRules
from moorage_solver.pods.pod_selectors import (
    Namespaces,
    PodSelector,
    Requirement,
    Requirements,
    requirements_of,
)

ANY_ADDRESS = "0.0.0.0"
_MOST_KEPT = 4096


class Affinity(NamedTuple):
    """The pods that a pod must be near. One pod has to match all of its terms."""

    selector: PodSelector
    keys: tuple[str, ...]


class AntiAffinity(NamedTuple):
    """The pods with which a pod shares no value of a node label."""

    selector: PodSelector
    key: str


class Spread(NamedTuple):
    """A hard topology spread constraint."""

    selector: PodSelector
    key: str
    max_skew: int
    min_domains: int
    nodes: NodeRules  # those that count


class HostPort(NamedTuple):
    """A port of a node, which one pod can have."""

    protocol: str
    port: int
    address: str

    def clashes(self, other: "HostPort") -> bool:
        """Tell whether two pods cannot have these on one node."""
        addresses = {self.address, other.address}
        return self[:2] == other[:2] and (len(addresses) == 1 or ANY_ADDRESS in addresses)


class NeighbourRules(NamedTuple):
    """All of a pod's hard rules about other pods."""

    affinity: Affinity | None = None
    anti_affinity: tuple[AntiAffinity, ...] = ()
    spreads: tuple[Spread, ...] = ()
    ports: tuple[HostPort, ...] = ()

    @property
    def depend_on_order(self) -> bool:
        """Whether a node may suit the pod only once some other pod has been placed."""
        return bool(self.affinity or self.spreads)

    def selectors(self) -> list[PodSelector]:
        """Return the selectors of all its rules."""
        rules = (self.affinity, *self.anti_affinity, *self.spreads)
        return [each.selector for each in rules if each]


NO_RULES = NeighbourRules()
_kept: dict[bytes, NeighbourRules] = {}  # by all that each was read from


def neighbour_rules(pod: Pod) -> NeighbourRules:
    """Return a pod's rules, which are `NO_RULES` itself if it has none."""
    spec, affinity = pod.spec, pod.spec.affinity
    terms = affinity.pod_affinity.required, affinity.pod_anti_affinity.required
    ports = _host_ports(pod)
    if not (ports or terms[0] or terms[1] or spec.topology_spread_constraints):
        return NO_RULES
    given = encode((terms, spec.topology_spread_constraints, ports, pod.metadata.namespace))
    if b'atchLabelKeys"' in given:  # with mismatchLabelKeys
        given += encode(pod.metadata.labels)
    if spec.topology_spread_constraints:
        given += encode((spec.node_selector, affinity.node_affinity, spec.tolerations))
    if (rules := _kept.get(given)) is None:
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        rules = _kept[given] = _read(pod, ports)
    return rules


def _read(pod: Pod, ports: tuple[HostPort, ...]) -> NeighbourRules:
    spec = pod.spec
    attracting = read(spec.affinity.pod_affinity.required, AffinityTerms, ())
    repelling = read(spec.affinity.pod_anti_affinity.required, AffinityTerms, ())
    spreads = read(spec.topology_spread_constraints, SpreadConstraints, ())
    selectors = [_selector(term, pod) for term in attracting]
    every = PodSelector(
        tuple(each for selector in selectors for each in selector.labels),
        tuple(each for selector in selectors for each in selector.namespaces),
    )
    keys = tuple(dict.fromkeys(term.topology_key for term in attracting))
    rules = NeighbourRules(
        Affinity(every, keys) if attracting else None,
        tuple(AntiAffinity(_selector(term, pod), term.topology_key) for term in repelling),
        tuple(_spread(each, pod) for each in spreads if each.when_unsatisfiable == HARD_SPREAD),
        ports,
    )
    return rules if any(rules) else NO_RULES


def _selector(term: PodAffinityTerm, pod: Pod) -> PodSelector:
    labels = requirements_of(term.label_selector)
    # kube-apiserver merges these keys in when it makes the pod, whose labels may change later.
    merged = {each.key for each in labels if each.values and not each.is_negated}
    alike = tuple(key for key in term.match_label_keys if key not in merged)
    labels += _like(pod, alike) + _like(pod, term.mismatch_label_keys, True)
    names = term.namespaces
    if not names and term.namespace_selector is None:
        names = (pod.metadata.namespace,)
    namespaces = Namespaces(frozenset(names), requirements_of(term.namespace_selector))
    return PodSelector(labels, (namespaces,))


def _like(pod: Pod, keys: tuple[str, ...], is_negated: bool = False) -> Requirements:
    own = pod.metadata.labels
    return tuple(Requirement(key, frozenset([own[key]]), is_negated) for key in keys if key in own)


def _spread(given: SpreadConstraint, pod: Pod) -> Spread:
    spec, namespace = pod.spec, Namespaces(frozenset([pod.metadata.namespace]))
    labels = requirements_of(given.label_selector) + _like(pod, given.match_label_keys)
    # Unlike anywhere else, kube-scheduler counts no pods for an empty selector here.
    selector = PodSelector(labels or requirements_of(None), (namespace,), counts_leaving=False)
    heeds_affinity = given.node_affinity_policy != "Ignore"
    required = spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution
    nodes = NodeRules(
        labels=tuple(sorted(spec.node_selector.items())) if heeds_affinity else (),
        affinity=required if heeds_affinity else None,
        tolerations=spec.tolerations,
        heeds_taints=given.node_taints_policy == "Honor",
    )
    return Spread(selector, given.topology_key, given.max_skew, given.min_domains or 1, nodes)


def _host_ports(pod: Pod) -> tuple[HostPort, ...]:
    """An init container that exits holds no port. On the host's network every port is its own."""
    spec, found = pod.spec, []
    sidecars = (each for each in spec.init_containers if each.restart_policy == "Always")
    for container in (*sidecars, *spec.containers) if spec.init_containers else spec.containers:
        for listed in container.ports:
            port = listed.host_port or (listed.container_port if spec.host_network is True else 0)
            if port > 0:
                protocol = str(listed.protocol or "TCP")
                address = str(listed.host_ip or ANY_ADDRESS)
                found.append(HostPort(protocol, port, address))
    return tuple(found)
