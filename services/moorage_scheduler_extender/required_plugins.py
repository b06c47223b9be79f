"""The annotations that keep a pod's containers from being created while its agent is away. No I/O.

NRI's default validator reads them, and a runtime that has it off ignores them. They cannot hold
back a pod that would otherwise be pinned: a kubelet starts a pod with such a claim only after the
agent has prepared it, and the agent does that only through NRI.
"""

from collections.abc import Mapping

import msgspec

from moorage_ledger.state.state import State
from moorage_objects.documents import Unreadable, documents
from moorage_schemas.core import Pod
from moorage_solver.pods.standing import claim_keys
from moorage_topology import compute

REQUIRED_PLUGINS = "required-plugins.noderesource.dev"


def must_be_pinned(state: State, pod: Pod) -> bool:
    """Return whether any of the pod's claims has been given CPUs or memory of an agent."""
    claims = (state.fleet.claims.get(key) for key in claim_keys(pod))
    allocations = (claim.status.allocation for claim in claims if claim)
    return any(allocation and compute.shares_of(allocation) for allocation in allocations)


def requiring_agent(annotations: Mapping[str, str]) -> dict[str, str]:
    """Return the annotations to set on a pod that has these, so that it requires the agent too."""
    # A list for `/pod` or `/container.NAME` takes the place of the plain one.
    scoped = [key for key in annotations if key.startswith(f"{REQUIRED_PLUGINS}/")]
    changes = {}
    for key in (REQUIRED_PLUGINS, *scoped):
        plugins = _plugins(annotations.get(key, ""))
        if plugins is not None and compute.NRI_PLUGIN not in plugins:
            changes[key] = msgspec.json.encode([*plugins, compute.NRI_PLUGIN]).decode()
    return changes


def _plugins(text: str) -> list[str] | None:
    """Read a YAML list of names. Anything else gives None, and is the validator's to judge."""
    try:
        _, listed = next(documents(text.encode()), (0, []))
        return msgspec.convert(listed, list[str])
    except (Unreadable, msgspec.ValidationError):
        return None
