"""What one object needs next."""

from moorage_ledger.cluster import observing, turns
from moorage_ledger.lifecycle import (
    claims,
    composites,
    deadlines,
    deletion,
    eviction,
    queue_hints,
    queue_status,
    quotas,
)
from moorage_ledger.nodes import agents, lost_hardware, zones
from moorage_ledger.scheduling import broken_gangs, cluster_terms, gang_turn, negotiation, pod_turn
from moorage_ledger.state.draft import Draft, Wait
from moorage_schemas.core import Pod
from moorage_schemas.meta import Key
from moorage_schemas.nrt import NodeResourceTopology
from moorage_schemas.queues import Queue
from moorage_schemas.quota import ResourceQuota
from moorage_schemas.resource import ResourceClaim
from moorage_solver.pods.standing import gang_of, pod_group_of


def reconcile(draft: Draft, key: Key) -> None:
    """Do what is due for one object. For a waiting pod or a gang, that is its turn."""
    entry = draft.get(key)
    view = entry.view if entry else None
    if isinstance(view, NodeResourceTopology):
        lost_hardware.reconcile(draft, key.name)
        zones.reconcile(draft, key, view)
        if draft.state.in_cluster:
            agents.forget_if_gone(draft, key.name)
    if view and queue_hints.pass_on(draft, key, view):
        draft.wait = Wait(until=draft.time)
        return
    if isinstance(view, Queue):
        queue_status.reconcile(draft, key, view)
    elif key.kind == "PodGroup":
        composites.reconcile(draft, key)
    elif isinstance(view, Pod) and (group := pod_group_of(view)) and composites.adopt(draft, group):
        draft.wait = Wait(until=draft.time)
        return
    if cluster_terms.only_observe(draft.state):
        observing.reconcile(draft, key)
        return
    if draft.state.in_cluster:
        turns.reconcile(draft, key)
        return
    if key.kind == "Gang":
        gang_turn.schedule(draft, key)
        broken_gangs.reconcile(draft, key)
    elif isinstance(view, ResourceQuota):
        quotas.reconcile(draft, key, view)
    elif isinstance(view, ResourceClaim):
        claims.reconcile(draft, key, view)
    if entry := draft.get(key):
        deletion.collect(draft, entry)
    if (pod := draft.view(key, Pod)) and pod.waiting:
        if gang_of(pod) is None:
            pod_turn.schedule(draft, key, pod)
    elif pod:
        negotiation.conclude(draft, pod)
        if pod.standing == "Placed":
            eviction.reconcile(draft, key, pod)
        if (pod := draft.view(key, Pod)) and pod.standing == "Placed":
            deadlines.reconcile(draft, key, pod)
