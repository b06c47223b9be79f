"""The objects that node-agents keep. In a cluster, only these start in the ledger."""

from moorage_ledger.nodes import zones
from moorage_ledger.nodes.topology import agent_status
from moorage_ledger.state.draft import Draft
from moorage_ledger.state.state import Entry, State
from moorage_schemas.events import Deleted
from moorage_schemas.meta import Key
from moorage_schemas.nrt import AGENT_STATUS, NodeResourceTopology
from moorage_schemas.resource import ResourceSlice
from moorage_topology import compute


def is_agents(entry: Entry | None) -> bool:
    """Tell whether an object is one that a node's agent keeps."""
    view = entry.view if entry else None
    if isinstance(view, ResourceSlice):
        return view.spec.driver == compute.DRIVER
    return isinstance(view, NodeResourceTopology) and AGENT_STATUS in view.metadata.annotations


def objects_of(state: State, node: str) -> list[Key]:
    """Return the keys of a node's topology and slices, or none if it has no agent."""
    if not is_agents(state.objects.get(zones.key_of(node))):
        return []
    slices: list[Key] = []
    while (key := Key("ResourceSlice", "", compute.slice_name(node, len(slices)))) in state.objects:
        slices.append(key)
    return [zones.key_of(node), *slices]


def forget_if_gone(draft: Draft, node: str) -> None:
    """Delete an agent's objects once it is silent and its Node has been deleted."""
    agent = agent_status(draft.view(zones.key_of(node), NodeResourceTopology))
    if agent and agent.silent and not draft.get(Key("Node", "", node)):
        for key in objects_of(draft.state, node):
            draft.put(Deleted, key, draft.document(key))
