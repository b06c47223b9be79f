"""The terms on which the allocator leads in a cluster, as the extender has stated them.

Until it has, the mirror may be incomplete, or the extender may be one that chooses nodes itself.
No pod has a turn then.
"""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from moorage_ledger.state.state import State
from moorage_schemas.causes import cause
from moorage_schemas.cluster import TERMS, Terms
from moorage_schemas.meta import Key, Object
from moorage_solver.pods.placement import Placement, Unplaced

# It cannot be deleted, so its uid is what names a cluster.
IDENTITY = Key("Namespace", "", "kube-system")
CONSUMABLE_CAPACITY = "DRAConsumableCapacity"


def of(state: State) -> Terms | None:
    """Return the terms, or None if the cell is standalone or the allocator does not lead."""
    entry = state.objects.get(IDENTITY) if state.in_cluster else None
    return stated_in(entry.view) if entry else None


def stated_in(namespace: Object) -> Terms | None:
    """Return the terms that a version of the Namespace kube-system carries."""
    text = namespace.metadata.annotations.get(TERMS)
    return _decoded(text) if text else None


def only_observe(state: State) -> bool:
    """Tell whether the cell mirrors a cluster in which nothing that it decides is carried out."""
    terms = of(state)
    return terms is not None and terms.observes


def allow_eviction(state: State) -> bool:
    """Tell whether pods may be preempted at all."""
    terms = of(state)
    return terms is None or terms.evicts


def objection(state: State, placements: Iterable[Placement]) -> Unplaced | None:
    """Return why the cluster could not store these placements, if it could not."""
    if (terms := of(state)) is None or CONSUMABLE_CAPACITY not in terms.lacking:
        return None
    allocations = (each for placement in placements for each in placement.allocations)
    if any(result.share_id for each in allocations for result in each.devices.results):
        return Unplaced(cause("lacks-gate", gate=CONSUMABLE_CAPACITY))
    return None


@lru_cache(maxsize=4)
def _decoded(text: str) -> Terms:
    return msgspec.json.decode(text, type=Terms)
