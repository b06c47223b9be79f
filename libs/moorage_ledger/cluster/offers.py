"""What the nodes that kube-scheduler offers a pod say of the rules that only it reads."""

from collections.abc import Collection

import msgspec
from msgspec.structs import asdict, replace

from moorage_ledger.cluster import assignments, turns
from moorage_ledger.lifecycle import pending_writes
from moorage_ledger.scheduling import feedback, preemption, waiting
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import Entry, State, view_of
from moorage_schemas.causes import cause
from moorage_schemas.cluster import Feedback
from moorage_schemas.commands import Offer
from moorage_schemas.core import Pod
from moorage_schemas.events import Updated
from moorage_solver.categories import Category
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import gang_of, pod_key, reserved_node


def decide(draft: Draft, action: Offer) -> None:
    """End the assignment that an offer vetoes, or else keep what the offer adds."""
    entry = draft.state.with_uid(action.uid)
    if not (entry and isinstance(pod := entry.view, Pod)):
        return
    if action.attempt:
        if pending_writes.assignment(pod) == action.attempt:
            _veto(draft, entry, pod, frozenset(action.nodes))
    elif news := learnt(draft.state, pod, action.nodes, after_evictions=action.after_evictions):
        document = entry.document()
        feedback.update(document, **asdict(news))
        draft.put(Updated, entry.key, document)


def learnt(
    state: State, pod: Pod, nodes: Collection[str], *, after_evictions: bool = False
) -> Feedback | None:
    """Return a waiting pod's feedback after an offer, or None if no decision could differ by it.

    A pod that has no turns is given them from now on, since the extender has had to refuse it.
    """
    known = feedback.of(state, pod)
    if not (pod.waiting and nodes):
        return None
    sets, new = state.node_sets, replace(known, nowhere=False)
    barred, offered = sets.unpack(known.barred), sets.unpack(known.offered)
    # An offer for after evictions says nothing of the nodes as they are.
    if not (after_evictions or barred.isdisjoint(nodes) or _is_between_tries(state, pod)):
        barred = barred.difference(nodes)
        new = replace(new, barred=sets.pack(barred))
    may_evict = feedback.needs_offer(state, pod) and preemption.may_preempt(state, [pod])
    if may_evict and not reserved_node(pod):
        named = sets.numbers.keys() & nodes
        if after_evictions:
            usable = offered | named
        else:
            # One that fails the core's own checks may have been withheld for those alone.
            usable = offered.difference(state.placer.nodes_for(pod, [])) | (named - barred)
        if usable != offered:
            new = replace(new, offered=sets.pack(usable))
    return new if new != known or not turns.has_turns(state, pod) else None


def _is_between_tries(state: State, pod: Pod) -> bool:
    """Its siblings may have been what barred a member, and they are away until the next try.

    If the bars were lifted meanwhile, the gang would try the same domain for ever.
    """
    key = pod_key(pod)
    return bool(gang_of(pod)) and state.categories.get(key) == Category.BINDING


def _veto(draft: Draft, entry: Entry, pod: Pod, nodes: frozenset[str]) -> None:
    state, node = draft.state, pod.spec.node_name
    document = assignments.take_back(draft, entry)
    sets = state.node_sets
    if nodes:
        unassigned = view_of(entry.key, msgspec.json.encode(document))
        assert isinstance(unassigned, Pod)
        # A node that fails the core's own checks may have been withheld for those alone.
        barred = {node, *state.placer.nodes_for(unassigned, [])} - nodes
        earlier = feedback.barred(state, pod)
        barred |= earlier if gang_of(pod) else earlier - nodes
        offered = sets.pack(nodes - barred) if preemption.may_preempt(state, [pod]) else ()
        feedback.update(document, barred=sets.pack(barred), offered=offered)
        why = cause("vetoed", node=node)
    else:
        assignments.count_failure(draft, entry, document)
        feedback.update(document, nowhere=True, offered=())
        why = cause("allowed-nowhere")
    waiting.record(draft, entry.key, document, Unplaced(why, category=Category.BINDING.value))
