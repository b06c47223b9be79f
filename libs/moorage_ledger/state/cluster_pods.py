"""What decisions in a cluster need to know of its pods as a whole."""

from collections import Counter

from moorage_schemas.cluster import OtherRule
from moorage_schemas.core import Pod
from moorage_schemas.meta import Object
from moorage_solver.pods.standing import node_of, other_rules

_EVERY_NAMESPACE = ""


class ClusterPods:
    """Indexes the pods that have finished, and those whose anti-affinity binds other pods."""

    def __init__(self) -> None:
        self.finished: set[str] = set()  # uids
        self._repelling: Counter[str] = Counter()  # by the namespace that they bind

    def replace(self, old: Object | None, new: Object | None) -> None:
        """Take in one change to one pod."""
        if isinstance(old, Pod):
            self.finished.discard(old.metadata.uid)
            self._count(old, -1)
        if isinstance(new, Pod):
            if new.finished:
                self.finished.add(new.metadata.uid)
            self._count(new, 1)

    def may_repel(self, namespace: str) -> bool:
        """Tell whether a placed pod's anti-affinity may keep pods of this namespace off a node."""
        return bool(self._repelling[namespace] or self._repelling[_EVERY_NAMESPACE])

    def repelled(self) -> set[str]:
        """Return a value that changes whenever an answer of `may_repel` does."""
        return set(+self._repelling)

    def _count(self, pod: Pod, sign: int) -> None:
        rules = other_rules(pod)
        if OtherRule.REPELS_ALL in rules and node_of(pod):
            self._repelling[_EVERY_NAMESPACE] += sign
        elif OtherRule.REPELS in rules and node_of(pod):
            self._repelling[pod.metadata.namespace] += sign
