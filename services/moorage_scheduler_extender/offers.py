"""The nodes that kube-scheduler has offered to the members of one gang.

It asks about one pod at a time, so the last offer to a member stands for all that are like it.
"""

import msgspec

from moorage_schemas.core import Pod
from moorage_solver.gangs.gang import Scope
from moorage_solver.pods.requests import pod_requests


class Offers:
    def __init__(self) -> None:
        self._by_shape: dict[bytes, frozenset[str]] = {}
        self._own: dict[str, frozenset[str]] = {}  # by uid, for those that proved unlike the rest
        self._nominated: set[str] = set()  # by kube-scheduler, which offers each to one member only

    def note(self, pod: Pod, nodes: frozenset[str], nominated: str = "") -> bool:
        """Tells whether that is news."""
        before, shape = self.of(pod), _shape(pod)
        self._nominated.update([nominated] * bool(nominated))
        if nodes == {nominated}:  # which kube-scheduler tries first, and by itself
            nodes |= before or nodes
        if pod.metadata.uid in self._own:
            self._own[pod.metadata.uid] = nodes
        else:
            self._by_shape[shape] = nodes | self._nominated if self._nominated else nodes
        return self.of(pod) != before

    def single_out(self, pod: Pod, nodes: frozenset[str]) -> None:
        self._own[pod.metadata.uid] = nodes

    def of(self, pod: Pod) -> Scope:
        """None, which is all nodes, until kube-scheduler has asked about such a pod."""
        return self._own.get(pod.metadata.uid) or self._by_shape.get(_shape(pod))


def _shape(pod: Pod) -> bytes:
    spec = pod.spec
    rules = spec.node_selector, spec.affinity, spec.tolerations
    return msgspec.json.encode((pod_requests(spec), rules))
