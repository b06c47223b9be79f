"""What one object needs next."""

from moorage_ledger import (
    claims,
    deletion,
    eviction,
    gangs,
    negotiation,
    quotas,
    scheduling,
    unplugs,
    zones,
)
from moorage_ledger.cluster import agents
from moorage_ledger.draft import Draft
from moorage_schemas._core import Pod
from moorage_schemas._meta import Key
from moorage_schemas._nrt import NodeResourceTopology
from moorage_schemas._quota import ResourceQuota
from moorage_schemas._resource import ResourceClaim
from moorage_solver.tenants import gang_of


def reconcile(draft: Draft, key: Key) -> None:
    entry = draft.get(key)
    view, is_in_cluster = entry and entry.view, draft.state.settings.mode == "in-cluster"
    if isinstance(view, NodeResourceTopology):
        unplugs.tend(draft, key.name)
        zones.tend(draft, key, view)
        if is_in_cluster:
            agents.forget_if_gone(draft, key.name)
    if is_in_cluster:
        return  # the cluster's controllers do all that follows, and the extender places the pods
    if key.kind == "Gang":
        gangs.schedule(draft, key)
    elif isinstance(view, ResourceQuota):
        quotas.tend(draft, key, view)
    elif isinstance(view, ResourceClaim):
        claims.tend(draft, key, view)
    if entry := draft.get(key):
        deletion.collect(draft, entry)
    if (pod := draft.view(key, Pod)) and pod.waiting:
        if gang_of(pod) is None:
            scheduling.schedule(draft, key, pod)
    elif pod:
        negotiation.conclude(draft, pod)
        if pod.standing == "Placed":
            eviction.tend(draft, key, pod)
