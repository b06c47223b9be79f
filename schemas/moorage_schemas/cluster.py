"""What the extender and the allocator tell each other through the ledger's copies of objects.

These annotations are stored, so add fields with defaults and never change what is here.
"""

from enum import StrEnum

from moorage_schemas.commands import Stored
from moorage_schemas.text import listed

GATE = "moorage.dev/turn"  # a scheduling gate, which Moorage lifts
DEDICATED = "moorage.dev/dedicated"  # a taint, which keeps other schedulers' pods off a node
TERMS = "moorage.dev/extender"  # on the Namespace kube-system: `Terms`
FEEDBACK = "moorage.dev/feedback"  # on a pod that is not bound yet: `Feedback`
OTHER_RULES = "moorage.dev/other-rules"  # on a pod: `OtherRule`s, with commas between


class Terms(Stored, frozen=True):
    """The extender's word that the mirror is complete, and whether it carries out assignments."""

    evicts: bool = True
    lacking: tuple[str, ...] = ()  # feature gates that the cluster has off
    rivals: tuple[str, ...] = ()  # other schedulers that allocate on Moorage's nodes
    observes: bool = False  # it writes nothing, so nothing may be assigned, evicted or held
    profiles: tuple[str, ...] = ()  # only pods of these schedulers have turns; if none, any


def rivalry(schedulers: tuple[str, ...]) -> str:
    """Return the warning that other schedulers allocate on Moorage's nodes."""
    return (
        f"ANOTHER SCHEDULER IS ALLOCATING DEVICES ON THE SAME NODES ({listed(schedulers)}), so a "
        f"device can be given out twice. Taint Moorage's nodes with {DEDICATED}, or route every "
        "pod that takes devices to Moorage."
    )


class OtherRule(StrEnum):
    """A kind of rule in a pod's spec that only kube-scheduler reads."""

    VOLUMES = "volumes"
    PREFERENCES = "preferences"  # which rule out no node


class Feedback(Stored, frozen=True):
    """What the cluster has taught the allocator about one pod.

    Times are in milliseconds, and sets of nodes are as `moorage_ledger.state.node_sets` packs them.
    """

    barred: tuple[int, ...] = ()  # nodes that suit it, and that kube-scheduler withheld
    nowhere: bool = False  # kube-scheduler offers it no node at all
    offered: tuple[int, ...] = ()  # nodes on which it may evict, if it has other rules
    protected: frozenset[str] = frozenset()  # the uids of pods that could not be evicted for it
    protected_until: int = 0
    claim_error: str = ""  # why kube-apiserver does not take a claim from its template
    failures: int = 0  # assignments and evictions that came to nothing
    rests_until: int = 0
    turn: int = 0  # a seq, by which members that mind each other are let through in their order
