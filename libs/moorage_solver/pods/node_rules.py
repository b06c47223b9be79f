"""Which nodes a pod may use, whatever is free there: selectors, affinity, taints and cordons."""

import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from moorage_schemas.causes import Cause, cause
from moorage_schemas.core import (
    OPTIONAL_NODE_OPERATIONS,
    NodeSelector,
    NodeSelectorRequirement,
    NodeSelectorTerm,
    Taint,
    Toleration,
)

# Stands for the node's name among its labels; no label can be so named.
NAME = "metadata.name field"
# Likewise among the labels of a node whose kubelet can do without a driver's calls.
SKIPS_OPERATIONS = f"declared feature {OPTIONAL_NODE_OPERATIONS}"
_RACK_WORDS = ("rack", "clique", "block", "zone")  # in a label's key, the most telling first
HOSTNAME = "kubernetes.io/hostname"
NO_NODE = "no such node"  # which no node can be named
COMPARISONS = ("Gt", "Lt")  # the operators of a toleration that compare numbers
CORDON = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")
NOT_READY = Taint("node.kubernetes.io/not-ready", effect="NoSchedule")


class NodeRules(Struct, frozen=True):
    """All that limits a pod to some nodes, whatever is free on them."""

    node_name: str = ""
    labels: tuple[tuple[str, str], ...] = ()
    affinity: NodeSelector | None = None
    tolerations: tuple[Toleration, ...] = ()
    allocated: tuple[NodeSelector, ...] = ()  # where the claims that are already allocated are
    heeds_taints: bool = True
    skips_operations: bool = False  # whether a claim that is already allocated does
    host_node: str = ""  # the node that has the `host`, or `NO_NODE`

    def reads(self) -> frozenset[str]:
        """Return the keys of the labels that `objection` looks at."""
        keys = {key for key, _ in self.labels}
        if self.skips_operations:
            keys.add(SKIPS_OPERATIONS)
        for selector in filter(None, (self.affinity, *self.allocated)):
            for term in selector.node_selector_terms:
                keys.update(requirement.key for requirement in term.match_expressions)
                if term.match_fields:
                    keys.add(NAME)
        return frozenset(keys)

    def only_node(self) -> str | None:
        """Return the one node that could do, if the rules name it."""
        if self.node_name:
            return self.node_name
        named = map(named_node, (*self.allocated, self.affinity))
        return next(filter(None, named), self.host_node or None)

    def host(self) -> str | None:
        """Return the one host name that the rules allow, if they name one."""
        for key, value in self.labels:
            if key == HOSTNAME:
                return value
        if self.affinity and len(terms := self.affinity.node_selector_terms) == 1:
            for each in terms[0].match_expressions:
                if (each.key, each.operator, len(each.values)) == (HOSTNAME, "In", 1):
                    return each.values[0]
        return None

    def why_only(self) -> Cause:
        """Return what rules out every node other than `only_node`."""
        if self.node_name:
            return cause("other-node-named")
        if self.host_node and (host := dict(self.labels).get(HOSTNAME)) is not None:
            return cause("lacks-label", key=HOSTNAME, value=host)
        return cause("out-of-reach" if any(map(named_node, self.allocated)) else "node-affinity")

    def objection(self, labels: Mapping[str, str], taints: tuple[Taint, ...]) -> Cause | None:
        """Return why a node with these labels and taints is ruled out, if it is."""
        # As in Kubernetes, a pod that names its node has only the kubelet's checks to pass.
        # No kubelet would turn it away from a standalone node that is not ready, so we do.
        blocking = ("NoExecute",) if self.node_name else ("NoSchedule", "NoExecute")
        for taint in taints if self.heeds_taints else ():
            blocks = taint.effect in blocking or taint == NOT_READY
            if blocks and not any(tolerates(t, taint) for t in self.tolerations):
                if taint.key == CORDON.key:
                    return cause("cordoned")
                return cause("untolerated-taint", key=taint.key)
        for key, value in self.labels:
            if labels.get(key) != value:
                return cause("lacks-label", key=key, value=value)
        if not selects(self.affinity, labels):
            return cause("node-affinity")
        if not all(selects(selector, labels) for selector in self.allocated):
            return cause("out-of-reach")
        if self.skips_operations and SKIPS_OPERATIONS not in labels:
            return cause("lacks-feature", feature=SKIPS_OPERATIONS)
        return None


def tolerates(toleration: Toleration, taint: Taint) -> bool:
    """Tell whether a toleration matches a taint, of a node or of a device."""
    if toleration.effect and toleration.effect != taint.effect:
        return False
    if toleration.key and toleration.key != taint.key:
        return False
    if toleration.operator in COMPARISONS:
        value, bound = decimal(taint.value), decimal(toleration.value)
        if value is None or bound is None:
            return False
        return value > bound if toleration.operator == "Gt" else value < bound
    if toleration.operator in ("", "Equal"):
        return toleration.value == taint.value
    return toleration.operator == "Exists"


def decimal(text: str) -> int | None:
    """Return the 64-bit number that the text spells in the one way that a toleration may."""
    is_number = re.fullmatch(r"0|-?[1-9][0-9]{0,18}", text) and -(2**63) <= int(text) < 2**63
    return int(text) if is_number else None


def rack_key(keys: Iterable[str]) -> str:
    """Return the one of some label keys that seems to name racks or the like, or ""."""
    ordered = sorted(keys)
    return next((key for word in _RACK_WORDS for key in ordered if word in key.lower()), "")


def selects(selector: NodeSelector | None, labels: Mapping[str, str]) -> bool:
    """Tell whether a selector admits a node. None admits all, and an empty term admits none."""
    return selector is None or any(
        (term.match_expressions or term.match_fields)
        and all(_holds(each, labels.get(each.key)) for each in term.match_expressions)
        and all(_holds(each, labels.get(NAME)) for each in term.match_fields)
        for term in selector.node_selector_terms
    )


def only(node: str) -> NodeSelector:
    """Return the selector that admits just this node."""
    here = NodeSelectorRequirement("metadata.name", "In", (node,))
    return NodeSelector((NodeSelectorTerm(match_fields=(here,)),))


def named_node(selector: NodeSelector | None) -> str | None:
    """Return the node that a selector singles out by name, if it does."""
    if selector and len(selector.node_selector_terms) == 1:
        for requirement in selector.node_selector_terms[0].match_fields:
            if requirement.operator == "In" and len(requirement.values) == 1:
                return requirement.values[0]
    return None


def _holds(requirement: NodeSelectorRequirement, value: str | None) -> bool:
    match requirement.operator:
        case "In":
            return value in requirement.values
        case "NotIn":
            return value not in requirement.values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    if requirement.operator not in COMPARISONS:  # one of a later Kubernetes
        return False
    numbers = (value or "", *requirement.values)
    if len(numbers) != 2 or not all(re.fullmatch(r"[+-]?[0-9]{1,19}", n) for n in numbers):
        return False
    have, bound = map(int, numbers)
    return have > bound if requirement.operator == "Gt" else have < bound
