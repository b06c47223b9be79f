"""The inputs of decisions, and the replies to those that change nothing.

Commands are stored in the ledger, so this is a stored format: add fields with defaults or new
tags, and never change the meaning of what is here.
"""

from typing import Literal

from msgspec import UNSET, Raw, Struct, UnsetType, field

from moorage_schemas.core import ZoneShare
from moorage_schemas.meta import Json, Key
from moorage_schemas.resource import Allocation


class Stored(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """The base of all that is written to a stream."""


class Settings(Stored, frozen=True, omit_defaults=False):
    """All that affects decisions besides the objects. In the ledger, so a replay needs no flags."""

    mode: Literal["standalone", "in-cluster"] = "standalone"
    policy: str = "pack"
    locality_aliases: tuple[str, ...] = ()  # each LEVEL=ATTRIBUTE
    gang_patience: int = 60  # seconds before nodes are held for a gang that is being overtaken
    gang_grace: int | UnsetType = UNSET  # seconds before a gang below its minimum lets go
    usage_half_life: int | UnsetType = UNSET  # seconds, if past use counts towards queues' shares
    max_record_bytes: int | UnsetType = UNSET  # where the log takes less than the format allows


class Configure(Stored, frozen=True, tag="configure.v1"):
    settings: Settings


class Create(Stored, frozen=True, tag="create.v1"):
    """The key has no name when one is to be made from `metadata.generateName`."""

    key: Key
    object: Raw


class Load(Stored, frozen=True, tag="load.v1"):
    """Take an object from a file, with its status and identity, and its namespace if need be."""

    key: Key
    object: Raw


class Update(Stored, frozen=True, tag="update.v1"):
    """Replace an object, or its status. Its `uid` and `resourceVersion` are preconditions."""

    key: Key
    object: Raw
    status: bool = False


class Delete(Stored, frozen=True, tag="delete.v1"):
    key: Key
    propagation: Literal["Background", "Foreground", "Orphan"] = "Background"
    uid: str = ""
    resource_version: str = ""


class Reconcile(Stored, frozen=True, tag="reconcile.v1"):
    """The allocator's own input: do what this object needs next. A timer is one of these."""

    key: Key
    is_thorough: bool = False  # with queues: search the whole fleet for victims


class Explain(Stored, frozen=True, tag="explain.v1"):
    """Ask why a pod waits as things stand now. Never changes anything."""

    key: Key


class Hardware(Stored, frozen=True):
    """A machine as Kubernetes objects. Of the Node it has only what the agent owns."""

    source: str  # sysfs or service
    node: Raw
    topology: Raw
    slices: tuple[Raw, ...] = ()
    pods: dict[str, tuple[ZoneShare, ...]] = {}  # that the kubelet lists, by NAMESPACE/NAME
    gpu_slices: tuple[Raw, ...] = ()  # none unless the agent was told to offer GPUs


class Observe(Stored, frozen=True, tag="observe.v1"):
    """All that an agent sees of its node now, or why it sees nothing that can be used."""

    node: str
    heartbeat_seconds: float
    hardware: Hardware | None = None
    problem: str = ""


class Heartbeat(Stored, frozen=True, tag="heartbeat.v1"):
    """An agent is alive. Never decided, and so never in the ledger."""

    node: str


class Renew(Stored, frozen=True, tag="renew.v1"):
    """The holder of a pod's lease is alive. Never decided, and so never in the ledger."""

    key: Key


class NodeSilent(Stored, frozen=True, tag="node-silent.v1"):
    """The allocator's own input: this node's heartbeats have stopped."""

    node: str


class NodeHeard(Stored, frozen=True, tag="node-heard.v1"):
    """The allocator's own input: they have started again."""

    node: str


class LeaseExpired(Stored, frozen=True, tag="lease-expired.v1"):
    """The allocator's own input: this pod's renewals have stopped."""

    key: Key
    uid: str


class Mirror(Stored, frozen=True, tag="mirror.v1"):
    """The cluster has this object. It comes with its uid, cut down to what placement needs."""

    key: Key
    object: Raw


class Vanish(Stored, frozen=True, tag="vanish.v1"):
    """The cluster no longer has this object."""

    key: Key
    uid: str


class Bind(Stored, frozen=True, tag="bind.v1"):
    """Place a pod of the cluster on this node, if that and these devices are a valid choice."""

    key: Key
    uid: str
    node: str
    allocations: dict[str, Allocation] = {}  # by the claim's name
    explanation: str = ""  # of the choice of the node, which the allocator did not see


class BindGang(Stored, frozen=True, tag="bind-gang.v1"):
    """Place all of these pods of a gang, or none. They must be enough, and in one domain."""

    key: Key  # the gang's
    members: tuple[Bind, ...]


class Unbind(Stored, frozen=True, tag="unbind.v1"):
    """A bind will not be finished, and the cluster has been cleared of it."""

    key: Key
    uid: str
    attempt: str  # the id of the bind's command
    why: str


class Offer(Stored, frozen=True, tag="offer.v1"):
    """kube-scheduler allows a pod on these nodes. With `attempt`, it vetoes that assignment."""

    key: Key
    uid: str
    nodes: tuple[str, ...]
    attempt: str = ""
    after_evictions: bool = False  # only once less urgent pods have left them


class Move(Stored, frozen=True, tag="move.v1"):
    """kube-scheduler has weighed an assigned pod's preferences, and chosen another node."""

    key: Key
    uid: str
    attempt: str
    node: str


class Spare(Stored, frozen=True, tag="spare.v1"):
    """These victims of a pod or a gang will not be evicted."""

    key: Key
    spared: tuple[str, ...]  # uids, as are the next
    protected: tuple[str, ...] = ()  # which the cluster would not let go, victims or not
    obstacle: Json | None = None  # a cause
    is_partial: bool = False  # whether other victims have been evicted


class ClaimRefused(Stored, frozen=True, tag="claim-refused.v1"):
    """kube-apiserver does not take the claim that a pod's template stands for."""

    key: Key
    uid: str
    error: str


class NoteWaiting(Stored, frozen=True, tag="note-waiting.v1"):
    """The extender has refused all the nodes that kube-scheduler offered for a pod."""

    key: Key
    uid: str
    cause: str
    explanation: str
    category: str = ""
    why: Json | None = None  # the cause from which those were rendered


class Seat(Stored, frozen=True):
    """The node that is to be held for a waiting pod."""

    key: Key
    uid: str
    node: str


class Preempt(Stored, frozen=True, tag="preempt.v1"):
    """Hold nodes for a pod or a gang of the cluster, and name the pods that are to be evicted."""

    key: Key
    seats: tuple[Seat, ...]
    victims: tuple[str, ...]  # uids, with those of pods that are leaving anyway


class Drain(Stored, frozen=True, tag="drain.v1"):
    """Hold nodes for a gang of the cluster that is being overtaken."""

    key: Key
    seats: tuple[Seat, ...]


class ReleaseRoom(Stored, frozen=True, tag="release-room.v1"):
    """Open the nodes that are held for a pod or a gang of the cluster."""

    key: Key
    why: str
    spared: tuple[str, ...] = ()  # uids of victims that could not be evicted
    cause: Json | None = None  # from which `why` was rendered


# Who may give which.
UserAction = Create | Load | Update | Delete | Explain | Renew
AgentAction = Observe | Heartbeat
OwnAction = Configure | Reconcile | NodeSilent | NodeHeard | LeaseExpired
# Only the extender of the first release gives these, and its ledgers hold them.
FirstReleaseAction = BindGang | NoteWaiting | Preempt | Drain | ReleaseRoom
ClusterAction = (
    Mirror | Vanish | Bind | Unbind | Offer | Move | Spare | ClaimRefused | FirstReleaseAction
)
Action = UserAction | AgentAction | OwnAction | ClusterAction


class Command(Stored, frozen=True):
    id: str
    sender: str
    sent: int  # milliseconds since 1970, by the sender's clock
    action: Action
    cause: str = ""  # the command that led to this one
    dry_run: bool = False


class FieldError(Stored, frozen=True):
    field: str
    reason: str  # one of Kubernetes' cause types, such as FieldValueRequired
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class Refusal(Stored, frozen=True):
    """Why nothing was changed, in the terms of a Kubernetes `Status`."""

    code: int
    reason: str
    message: str
    causes: tuple[FieldError, ...] = ()
    about: Key | None = None  # the object that the message names


class Reply(Stored, frozen=True):
    """The answer to a refused command, a dry run, or a command that was already satisfied."""

    command: str
    seq: int  # the ledger's last event when it was answered
    refusal: Refusal | None = None
    object: Raw = field(default_factory=lambda: Raw(b"null"))
