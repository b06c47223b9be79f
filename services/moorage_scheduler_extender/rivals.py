"""Other schedulers that allocate devices. kube-apiserver lets two claims have the same one."""

import math
from collections.abc import Container

import anyio

from moorage_ledger.state.state import State
from moorage_schemas.causes import conditions
from moorage_schemas.cluster import DEDICATED
from moorage_schemas.meta import Json, Key
from moorage_solver.pods.standing import node_of

_QUIET_SECONDS = 0.5  # in which another scheduler would have acted on what the allocator has seen
_LONGEST_WAIT = 5


class PendingRivals:
    """The pods with claims that other schedulers have yet to bind."""

    def __init__(self, schedulers: Container[str]) -> None:
        self._schedulers = schedulers
        self._refused: set[Key] = set()
        self._untried: dict[Key, float] = {}  # with when each came, in that order
        self._changed = -math.inf

    def see(self, key: Key, document: Json | None) -> None:
        """Take in what the watch of pods shows. None is a pod that has gone."""
        spec = document["spec"] if document else {}
        is_theirs = spec.get("resourceClaims") and spec.get("schedulerName") not in self._schedulers
        is_pending = is_theirs and not (spec.get("nodeName") or spec.get("schedulingGates"))
        if is_pending or key in self._refused or key in self._untried:
            self._changed = anyio.current_time()
        self._refused.discard(key)
        if document and is_pending and not conditions.all_of(document):
            self._untried.setdefault(key, self._changed)
            return
        self._untried.pop(key, None)
        if is_pending:
            self._refused.add(key)

    async def let_go_first(self) -> bool:
        """Wait until other schedulers have made the allocations that they may be about to.

        To give way after writing would not help: kube-scheduler takes a device for free as soon as
        either of two claims lets go of it. Tell whether there was anything to wait for.
        """
        if not (self._refused or self._is_busy()):
            return False
        with anyio.move_on_after(_LONGEST_WAIT):
            await anyio.sleep(_QUIET_SECONDS)
            while self._is_busy():  # noqa: ASYNC110 - it waits for nothing to happen
                await anyio.sleep(_QUIET_SECONDS / 5)
        return True

    def _is_busy(self) -> bool:
        # A pod that stays untried may name a scheduler that does not exist.
        newest = next(reversed(self._untried.values()), -math.inf)
        return anyio.current_time() < max(newest + _LONGEST_WAIT, self._changed + _QUIET_SECONDS)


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
