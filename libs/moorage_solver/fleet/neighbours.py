"""Where the pods are that others' rules are about, under whatever overlay is open."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from moorage_schemas.core import Pod
from moorage_schemas.meta import Key, Object
from moorage_solver.fleet.footprints import add_to
from moorage_solver.pods.neighbour_rules import AntiAffinity, HostPort, neighbour_rules
from moorage_solver.pods.pod_selectors import BySelector, Labels, PodSelector
from moorage_solver.pods.standing import node_of

_MOST_SELECTORS = 1024  # whose pods are kept count of
_NAME = "kubernetes.io/metadata.name"


class Neighbours:
    """Counts placed pods on each node: by selector, by their anti-affinity, and by host port."""

    def __init__(self, placed: Mapping[Key, Pod]) -> None:
        """`placed` are the pods that really have a node, as they stand."""
        self._placed = placed
        self._namespaces: dict[str, Labels] = {}
        self._selected: BySelector[Counter[str]] = BySelector()  # a cache
        self._repelling: BySelector[dict[str, Counter[str]]] = BySelector()  # by key and node
        self._ports: dict[int, Counter[tuple[HostPort, str]]] = {}
        self._supposed: dict[int, tuple[Pod, int]] = {}  # by identity: has come, or has gone

    def describe(self, name: str, namespace: Object | None) -> None:
        """Take in a Namespace, or its absence."""
        before = self._namespaces.pop(name, None) or {_NAME: name}
        if namespace:
            self._namespaces[name] = namespace.metadata.labels | {_NAME: name}
        if self._namespaces.get(name, {_NAME: name}) != before:
            self._selected = BySelector()

    def suppose(self, pod: Pod, sign: int) -> None:
        """Count an overlay's pod, or with -1 stop counting it."""
        if net := self._supposed.pop(id(pod), (pod, 0))[1] + sign:
            self._supposed[id(pod)] = pod, net
        self.count(pod, node_of(pod), sign)

    def count(self, pod: Pod, node: str, sign: int) -> None:
        """Count a pod on a node, or with -1 stop counting it."""
        if self._selected.items:
            for _, nodes in self._selected.matching(pod, self.namespace_labels(pod)):
                add_to(nodes, node, sign)
        rules = neighbour_rules(pod)
        for selector, key in rules.anti_affinity:
            if selector not in self._repelling.items:
                self._repelling.put(selector, {})
            by_key = self._repelling.items[selector]
            add_to(by_key.setdefault(key, Counter()), node, sign)
            if not by_key[key]:
                del by_key[key]
            if not by_key:
                self._repelling.remove(selector)
        for each in rules.ports:
            add_to(self._ports.setdefault(each.port, Counter()), (each, node), sign)
            if not self._ports[each.port]:
                del self._ports[each.port]

    def namespace_labels(self, pod: Pod) -> Labels:
        """Return the labels of a pod's namespace."""
        return self._namespaces.get(name := pod.metadata.namespace) or {_NAME: name}

    def selects(self, selector: PodSelector, pod: Pod) -> bool:
        """Tell whether a selector matches a pod."""
        return selector.matches(pod, self.namespace_labels(pod))

    def selected(self, selector: PodSelector) -> Mapping[str, int]:
        """Return how many pods that match a selector each node has, if it has any."""
        if (nodes := self._selected.items.get(selector)) is None:
            if len(self._selected.items) >= _MOST_SELECTORS:
                self._selected.remove(next(iter(self._selected.items)))
            self._selected.put(selector, nodes := Counter())
            for pod, sign in (*((p, 1) for p in self._placed.values()), *self._supposed.values()):
                if self.selects(selector, pod):
                    add_to(nodes, node_of(pod), sign)
        return nodes

    def repelling(self, pod: Pod) -> dict[AntiAffinity, Collection[str]]:
        """Return the rules of placed pods that keep this one away, with those pods' nodes."""
        if not self._repelling.items:
            return {}
        found = self._repelling.matching(pod, self.namespace_labels(pod))
        return {AntiAffinity(s, key): nodes for s, by_key in found for key, nodes in by_key.items()}

    def holding(self, wanted: HostPort) -> Iterator[str]:
        """Yield the nodes on which a host port is taken."""
        return (node for each, node in self._ports.get(wanted.port, ()) if each.clashes(wanted))
