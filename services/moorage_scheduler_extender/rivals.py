"""Other schedulers that allocate devices. kube-apiserver lets two claims have the same one."""

from collections.abc import Container

import anyio

from moorage_ledger.state.state import State
from moorage_scheduler_extender.ledger import Condition
from moorage_schemas.causes import conditions
from moorage_schemas.cluster import DEDICATED
from moorage_schemas.meta import Json, Key
from moorage_solver.pods.standing import node_of

# For another scheduler to see an allocation, and to write those that it had chosen until then.
_SHORTEST_WAIT = 0.5
_LONGEST_WAIT = 5


class PendingRivals:
    """The pods with claims that other schedulers have yet to bind."""

    def __init__(self, schedulers: Container[str]) -> None:
        self._schedulers = schedulers
        self._pending: set[Key] = set()
        self._untried: set[Key] = set()  # those of them that have not been refused
        self._changes = Condition()

    def see(self, key: Key, document: Json | None) -> None:
        """Take in what the watch of pods shows. None is a pod that has gone."""
        spec = document["spec"] if document else {}
        is_theirs = spec.get("resourceClaims") and spec.get("schedulerName") not in self._schedulers
        self._pending.discard(key)
        self._untried.discard(key)
        if document and is_theirs and not (spec.get("nodeName") or spec.get("schedulingGates")):
            self._pending.add(key)
            if not conditions.all_of(document):
                self._untried.add(key)
        self._changes.beat()

    async def let_finish(self) -> bool:
        """Wait until what they may be about to allocate shows. Tell whether there were any."""
        if not self._pending:
            return False
        await anyio.sleep(_SHORTEST_WAIT)
        untried = set(self._untried)
        await self._changes.until(lambda: untried.isdisjoint(self._untried), _LONGEST_WAIT)
        return True


def on_our_nodes(state: State, schedulers: Container[str]) -> dict[str, set[str]]:
    """Return the other schedulers whose pods have claims on nodes that Moorage may use too.

    Those are all nodes, or if some are dedicated, those and any where its pods have claims.
    """
    nodes: dict[str, set[str]] = {}
    for pod in state.fleet.placed_pods.pods.values():
        if pod.spec.resource_claims or pod.status.extended_resource_claim_status:
            nodes.setdefault(pod.spec.scheduler_name, set()).add(node_of(pod))
    others = {name: own for name, own in nodes.items() if name not in schedulers}
    infos = state.fleet.nodes.values() if others else ()
    if dedicated := {n.name for n in infos if any(taint.key == DEDICATED for taint in n.taints)}:
        ours = dedicated.union(*(own for name, own in nodes.items() if name in schedulers))
        others = {name: own & ours for name, own in others.items() if own & ours}
    return others
