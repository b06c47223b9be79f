"""Finds the one node that a pod names by the label `kubernetes.io/hostname`.

Such a pod is then judged on that node alone, like one that has `spec.nodeName`.
"""

from msgspec.structs import replace

from moorage_solver.fleet.node_info import NodeInfo
from moorage_solver.pods.demand import Demand
from moorage_solver.pods.node_rules import HOSTNAME, NO_NODE


class Hosts:
    """The nodes that exist, by their host names."""

    def __init__(self) -> None:
        self._hosts: dict[str, str | None] = {}  # by node
        self._nodes: dict[str | None, set[str]] = {}  # by host

    def __len__(self) -> int:
        return len(self._hosts)

    def update(self, node_info: NodeInfo) -> None:
        """Take in a node that may have come, gone or been labelled anew."""
        name, host = node_info.name, node_info.labels.get(HOSTNAME)
        if name in self._hosts:
            if host == self._hosts[name] and node_info.exists:
                return
            self._nodes[old := self._hosts.pop(name)].remove(name)
            if not self._nodes[old]:
                del self._nodes[old]
        if node_info.exists:
            self._hosts[name] = host
            self._nodes.setdefault(host, set()).add(name)

    def resolved(self, demand: Demand) -> Demand:
        """Return the demand with the node of the host that it names, unless several have that."""
        if (host := demand.rules.host()) is None or demand.rules.only_node() or not self._hosts:
            return demand
        node, *others = self._nodes.get(host, [NO_NODE])
        return demand if others else replace(demand, rules=replace(demand.rules, host_node=node))
