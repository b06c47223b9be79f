"""The nodes that exist, by the values of their labels. The nodes of one value are a domain."""

import re
from collections.abc import Iterable, KeysView, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from moorage_schemas.core import Taint
from moorage_schemas.gangs import TIER, Declaration
from moorage_schemas.meta import Key
from moorage_solver.fleet.node_info import NodeInfo
from moorage_solver.fleet.switches import domains_at
from moorage_solver.pods.demand import Demand
from moorage_solver.pods.node_rules import HOSTNAME, NO_NODE, NodeRules
from moorage_solver.pods.pod_selectors import Labels

_MOST_KEPT = 64  # keys, and likewise sets of rules


class _Sorted(NamedTuple):
    """The nodes by one key, both ways round. Those that are in no domain have None."""

    values: dict[str, str | None]
    nodes: dict[str | None, set[str]]

    def add(self, node: str, value: str | None) -> None:
        self.values[node] = value
        self.nodes.setdefault(value, set()).add(node)

    def remove(self, node: str) -> None:
        self.nodes[value := self.values.pop(node)].remove(node)
        if not self.nodes[value]:
            del self.nodes[value]


class Domains:
    """Sorts the nodes by each label that is asked about."""

    def __init__(self) -> None:
        self._nodes: dict[str, tuple[dict[str, str], tuple[Taint, ...]]] = {}
        self._by_key: dict[str, _Sorted] = {}
        self._passing: dict[tuple[NodeRules, tuple[str, ...]], frozenset[str]] = {}
        self._declared: dict[Key, Declaration] = {}

    def __len__(self) -> int:
        return len(self._nodes)

    @property
    def nodes(self) -> KeysView[str]:
        """The names of all nodes that exist."""
        return self._nodes.keys()

    def update(self, node_info: NodeInfo) -> None:
        """Take in a node that may have come, gone, or been labelled or tainted anew."""
        name = node_info.name
        new = (node_info.labels, node_info.taints) if node_info.exists else None
        if (old := self._nodes.get(name)) == new:
            return
        self._passing.clear()
        self._forget_derived()
        for key, known in self._by_key.items():
            if old:
                known.remove(name)
            if new:
                known.add(name, new[0].get(key))
        if new:
            self._nodes[name] = new
        else:
            del self._nodes[name]

    def declare(self, key: Key, declaration: Declaration | None) -> None:
        """Take in an object that may list a domain, or give other names to some keys."""
        if declaration and (declaration.levels or declaration.switch):
            self._declared[key] = declaration
        elif self._declared.pop(key, None) is None:
            return
        self._forget_derived()

    def value(self, node: str, key: str) -> str | None:
        """Return the name of a node's domain, or None if it is in none."""
        return self._sorted(key).values.get(node)

    def of(self, key: str) -> Mapping[str | None, set[str]]:
        """Return the nodes of each value of a label, and under None those that lack it."""
        return self._sorted(key).nodes

    def around(self, nodes: Iterable[str], key: str) -> set[str]:
        """Return the nodes that share a domain with any of these."""
        values, domains = self._sorted(key)
        return set[str]().union(*map(domains.__getitem__, set(map(values.get, nodes)) - {None}))

    def passing(self, rules: NodeRules, keys: tuple[str, ...]) -> frozenset[str]:
        """Return the nodes that some rules allow, and that have all of these labels."""
        if (found := self._passing.get((rules, keys))) is None:
            if len(self._passing) >= _MOST_KEPT:
                self._passing.clear()
            found = self._passing[rules, keys] = frozenset(
                name
                for name, (labels, taints) in self._nodes.items()
                if all(key in labels for key in keys) and not rules.objection(labels, taints)
            )
        return found

    def with_host(self, demand: Demand) -> Demand:
        """Return the demand with the node of the host that it names, unless several have that.

        The pod is then judged on that node alone, like one that has `spec.nodeName`.
        """
        if (host := demand.rules.host()) is None or demand.rules.only_node() or not self._nodes:
            return demand
        node, *others = self.of(HOSTNAME).get(host, [NO_NODE])
        return demand if others else replace(demand, rules=replace(demand.rules, host_node=node))

    def _sorted(self, key: str) -> _Sorted:
        if (known := self._by_key.get(key)) is None:
            if len(self._by_key) >= _MOST_KEPT:
                del self._by_key[next(iter(self._by_key))]
            known, values = _Sorted({}, {}), self._values_of(key)
            for name in self._nodes:
                known.add(name, values.get(name))
            self._by_key[key] = known
        return known

    def _values_of(self, key: str) -> Labels:
        """A key with a space in it is a tier, or another name that an object gives to a key."""
        declared = sorted(self._declared.items()) if " " in key else []
        real = next((each.levels[key] for _, each in declared if key in each.levels), key)
        nodes = {name: labels for name, (labels, _) in self._nodes.items()}
        if tier := re.fullmatch(f"{TIER}([0-9]{{1,9}})", real):
            switches = {name: each.switch for (*_, name), each in declared if each.switch}
            return domains_at(int(tier[1]), switches, nodes)
        return {name: labels[real] for name, labels in nodes.items() if real in labels}

    def _forget_derived(self) -> None:
        self._by_key = {key: known for key, known in self._by_key.items() if " " not in key}
