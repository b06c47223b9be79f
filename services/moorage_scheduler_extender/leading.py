"""Tells the allocator that it may lead and on what terms, and warns of other schedulers."""

import logging
from collections.abc import Collection
from typing import NoReturn

import anyio

from moorage_ledger.state.state import State
from moorage_scheduler_extender import rivals
from moorage_scheduler_extender.features import Features
from moorage_scheduler_extender.mirror import ClusterMirror
from moorage_schemas.cluster import Terms, rivalry
from moorage_schemas.text import listed

_LOOK_SECONDS = 5

logger = logging.getLogger(__name__)


class Leading:
    """Keeps the ledger's terms true."""

    def __init__(
        self,
        state: State,
        mirror: ClusterMirror,
        features: Features,
        schedulers: Collection[str],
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
        shared = rivals.on_our_nodes(self._state, self._schedulers)
        lacking = tuple(feature.gate for feature in self._features.lacking)
        profiles = tuple(sorted(self._schedulers))
        terms = Terms(self._evicts, lacking, tuple(sorted(shared)), profiles=profiles)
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
