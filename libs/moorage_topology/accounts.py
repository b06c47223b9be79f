"""Enters each stored object in the NUMA account of its node."""

from moorage_schemas.core import Pod
from moorage_schemas.meta import Key, Object
from moorage_schemas.nrt import NodeResourceTopology
from moorage_schemas.resource import ResourceClaim
from moorage_topology.account import NumaAccount
from moorage_topology.compute import Share, shares_of
from moorage_topology.kubelet.state import Admitted

_BLANK, _NOTHING = NumaAccount(), Admitted()


class NumaAccounts:
    """Every node's account. Pods are kept on all nodes, since an NRT may come after them."""

    def __init__(self) -> None:
        self.topologies = 0
        self._accounts: dict[str, NumaAccount] = {}

    def of(self, node: str) -> NumaAccount:
        """Return a node's account, to read only."""
        return self._accounts.get(node, _BLANK)

    def replace(self, key: Key, old: Object | None, new: Object | None) -> set[str]:
        """Take in one change to one object. Return the nodes whose accounts changed."""
        nodes = set()
        if key.kind == "NodeResourceTopology":
            self._open(key.name).describe(new if isinstance(new, NodeResourceTopology) else None)
            self.topologies += (new is not None) - (old is not None)
            nodes.add(key.name)
        elif key.kind == "Pod" and (before := _place(old)) != (after := _place(new)):
            if before:
                self._open(before[0]).drop_pod((key.namespace, key.name))
            if after:
                self._open(after[0]).enter_pod((key.namespace, key.name), after[1])
            nodes = {place[0] for place in (before, after) if place}
        elif key.kind == "ResourceClaim" and (had := _shares(old)) != (has := _shares(new)):
            nodes = {share.result.pool for share in had + has}
            for node in nodes:
                self._open(node).enter_claim(key, [s for s in has if s.result.pool == node])
        for node in nodes:
            if self._accounts[node].is_blank:
                del self._accounts[node]
        return nodes

    def assume(self, node: str, held: Admitted | Share, sign: int) -> None:
        """Suppose that something more is held on a node, or with -1 stop supposing it."""
        self._open(node).assume(held, sign)
        if self._accounts[node].is_blank:
            del self._accounts[node]

    def _open(self, node: str) -> NumaAccount:
        return self._accounts.get(node) or self._accounts.setdefault(node, NumaAccount())


def accounted_node(pod: Pod) -> str:
    """Return the pod's node, or where its zones are kept while its devices are made ready."""
    if pod.placed:
        return pod.spec.node_name
    return pod.status.nominated_node_name if pod.status.numa_zones else ""


def _place(pod: Object | None) -> tuple[str, Admitted | None] | None:
    if not (isinstance(pod, Pod) and (node := accounted_node(pod))):
        return None
    shares = pod.status.numa_zones
    return node, None if pod.finished else Admitted.of(shares) if shares else _NOTHING


def _shares(claim: Object | None) -> list[Share]:
    allocation = claim.status.allocation if isinstance(claim, ResourceClaim) else None
    return shares_of(allocation) if allocation else []
