"""Tells the allocator that it may lead and on what terms, and warns of other schedulers."""

import logging
from collections.abc import Container
from typing import NoReturn

import anyio

from moorage_ledger.state.state import State
from moorage_scheduler_extender.features import Features
from moorage_scheduler_extender.mirror import ClusterMirror
from moorage_schemas.cluster import DEDICATED, Terms, rivalry
from moorage_schemas.text import listed
from moorage_solver.pods.standing import node_of

_LOOK_SECONDS = 5

logger = logging.getLogger(__name__)


class Leading:
    """Keeps the ledger's terms true."""

    def __init__(
        self,
        state: State,
        mirror: ClusterMirror,
        features: Features,
        schedulers: Container[str],
        *,
        evicts: bool,
    ) -> None:
        self._state = state
        self._mirror = mirror
        self._features = features
        self._schedulers = schedulers
        self._evicts = evicts
        self._stated: Terms | None = None

    async def state_terms(self) -> None:
        """Return once the ledger has the terms as they are now."""
        shared = rivals(self._state, self._schedulers)
        lacking = tuple(feature.gate for feature in self._features.lacking)
        terms = Terms(self._evicts, lacking, tuple(sorted(shared)))
        if terms == self._stated:
            return
        if terms.rivals:
            nodes = sorted(set().union(*shared.values()))
            logger.error("%s Such nodes: %s", rivalry(terms.rivals), listed(nodes, 5))
        await self._mirror.state_terms(terms)
        self._stated = terms

    async def run(self) -> NoReturn:
        """State the terms anew whenever they change."""
        while True:
            await anyio.sleep(_LOOK_SECONDS)
            await self.state_terms()


def rivals(state: State, schedulers: Container[str]) -> dict[str, set[str]]:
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
