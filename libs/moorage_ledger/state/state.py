"""What the ledger adds up to, and the fold that gives it."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr

from moorage_ledger.state import gang_members, interning
from moorage_ledger.state.node_sets import NodeSets
from moorage_objects import refusals
from moorage_schemas.causes import Cause, conditions
from moorage_schemas.commands import Reconcile, Settings
from moorage_schemas.core import Pod
from moorage_schemas.custom import CustomObject, CustomResourceDefinition
from moorage_schemas.events import Change, Configured, Deleted, PodPlaced, PodWaiting, Record
from moorage_schemas.kinds import KINDS, is_custom
from moorage_schemas.meta import Json, Key, Object, OwnerReference
from moorage_schemas.resource import Consumer, ResourceClaim
from moorage_schemas.scheduling import PriorityClass
from moorage_solver.categories import Category
from moorage_solver.effort import Effort
from moorage_solver.fleet.fleet import Fleet
from moorage_solver.placer.placer import Placer
from moorage_solver.ranking.policies import POLICIES

REPEAT_WINDOW = 100_000  # commands
DEPARTED_WINDOW = 10_000  # objects

_HOPELESS = (
    *(Category.BAD_POD, Category.BLOCKED, Category.NO_CLASS, Category.SELECTOR),
    *(Category.NODE_RULES, Category.NO_DEVICES, Category.DEVICES_TAINTED),
)
_VIEWS = {name: msgspec.json.Decoder(kind.view) for name, kind in KINDS.items()}
_References = tuple[OwnerReference, ...] | tuple[Consumer, ...]
_CUSTOM = msgspec.json.Decoder(CustomObject)


class BrokenLedger(Exception):
    """The records do not add up. Nothing may be decided on such a state."""


class Entry(Struct, frozen=True, gc=False):
    """One version of one object."""

    key: Key
    stored: bytes  # its body, perhaps compressed
    view: Object
    seq: int
    created: int  # the seq of its first version

    @property
    def body(self) -> bytes:
        """The object as it is stored."""
        return interning.restore(self.key.kind, self.stored)

    def document(self) -> Json:
        """Return the object as JSON, to edit."""
        document: Json = msgspec.json.decode(self.body)
        return document


def view_of(key: Key, body: bytes | msgspec.Raw) -> Object:
    """Decode a stored object into the type of its kind."""
    return (_VIEWS.get(key.kind) or _custom(key.kind)).decode(body)


def _custom(kind: str) -> "msgspec.json.Decoder[CustomObject]":
    if not is_custom(kind):
        raise KeyError(kind)
    return _CUSTOM


class State:
    """All of a cell's objects as they stand, with the indexes that decisions read."""

    def __init__(self) -> None:
        self.seq = 0
        self.time = 0
        self.configured = False
        self.settings = Settings()
        self.objects: dict[Key, Entry] = {}
        self.causes: dict[Key, str] = {}  # why each waiting pod waits, in short
        self.categories: dict[Key, str] = {}  # the same in a word, for metrics
        self.gone: set[str] = set()  # uids of deleted objects that something still refers to
        self.recent: OrderedDict[str, None] = OrderedDict()  # ids of commands that took effect
        # The uids last deleted: a driver's write may name a pod that went a moment ago.
        self.departed: OrderedDict[str, None] = OrderedDict()
        # The rest follows from the above.
        self.gists: dict[Key, Cause | None] = {}  # of some waiting pods, as a cache
        self.definitions: dict[str, CustomResourceDefinition] = {}  # by the kind
        self.default_priority: PriorityClass | None = None
        self.by_uid: dict[str, Key] = {}
        self.contents: dict[str, set[Key]] = {}  # by namespace
        self.dependants: dict[str, set[Key]] = {}  # by the owner's uid
        self.reserved_claims: dict[str, set[Key]] = {}  # by the consumer's uid
        self.gangs: dict[Key, gang_members.GangMembers] = {}  # by the gang
        self.finished: set[str] = set()  # the uids of such pods, in a cluster
        self.node_sets = NodeSets()
        self.fleet = Fleet(self.objects, self._in_namespace)
        self.fleet.queues.is_hopeless = self._is_hopeless
        self.numa_accounts = self.fleet.numa_accounts
        self.unheard: dict[Key, Object | None] | None = None  # as the fleet last knew them
        self.effort = Effort()
        self._placer: tuple[Settings, Placer] | None = None

    @property
    def in_cluster(self) -> bool:
        """Whether kube-apiserver owns the objects, and the cell mirrors them."""
        return self.settings.mode == "in-cluster"

    @property
    def placer(self) -> Placer:
        """The placer for today's settings. Only a decision asks, so a fold builds no policy."""
        if self._placer is None or self._placer[0] is not self.settings:
            if (policy := self.settings.policy) not in POLICIES:
                known = ", ".join(POLICIES)
                why = f"the ledger names the policy {policy}, and this release has only {known}"
                raise refusals.refused(409, "Conflict", why)
            self._placer = self.settings, Placer(self.fleet, self.settings, self.effort)
        return self._placer[1]

    def configure(self, settings: Settings) -> None:
        """Take the cell's settings."""
        self.configured, self.settings = True, settings
        self.fleet.needs_node_objects = self.in_cluster
        self.fleet.queues.configure(heeds_past=bool(settings.usage_half_life))

    @contextmanager
    def catching_up(self) -> Iterator[None]:
        """Speed up a long fold: the fleet hears only the net change to pods and claims."""
        if self.unheard is None:
            self.unheard = {}
        try:
            yield
        finally:
            unheard, self.unheard = self.unheard or {}, None
            for key, before in unheard.items():
                self.tell_fleet(key, before, self.objects.get(key))

    def tell_fleet(self, key: Key, before: Object | None, new: Entry | None) -> None:
        """Pass a change on to the fleet, and make the new version small."""
        if new and interning.share(new.view):
            force_setattr(new, "stored", interning.squeeze(key.kind, new.body))
        self.fleet.replace(key, before, new.view if new else None)

    def with_uid(self, uid: str) -> Entry | None:
        """Return the object that has this uid, if it exists."""
        key = self.by_uid.get(uid)
        return self.objects[key] if key else None

    def _is_hopeless(self, pod: Key) -> bool:
        """Tell whether a waiting pod was last refused for what no other team's room would mend."""
        if (category := self.categories.get(pod)) != Category.QUOTA:
            return category in _HOPELESS
        why = conditions.cause_of(self.objects[pod].document(), "PodScheduled")
        return why is not None and why.get("quota") is not None  # and not a queue's limit

    def _in_namespace(self, name: str) -> list[tuple[Key, Object]]:
        return [(key, self.objects[key].view) for key in self.contents.get(name, ())]


def evolve(state: State, record: Record) -> None:
    """Apply one decision, in place."""
    for event in record.events:
        if event.seq != state.seq + 1:
            raise BrokenLedger(f"event {event.seq} follows event {state.seq}")
        if isinstance(event, Configured):
            state.configure(event.settings)
        else:
            _change(state, event)
        state.seq = event.seq
    state.time = record.time
    if not isinstance(record.command.action, Reconcile):  # those never travel, so never repeat
        state.recent[record.command.id] = None
        if len(state.recent) > REPEAT_WINDOW:
            state.recent.popitem(last=False)


def _change(state: State, event: Change) -> None:
    key = event.key
    old = state.objects.get(key)
    if event.previous != (old.seq if old else 0):
        raise BrokenLedger(f"event {event.seq} changes a version of {key} that is not the latest")
    new = None
    if (happened := type(event)) is not Deleted:
        body = bytes(event.object)
        key, created = (old.key, old.created) if old else (key, event.seq)  # one copy of the key
        new = Entry(key, body, view_of(key, body), event.seq, created)
    replace(state, key, old, new)
    if key.kind != "Pod":
        return
    state.gists.pop(key, None)
    if happened in (PodPlaced, PodWaiting) and key not in state.causes and new:
        _note_demand(state, new.view)
    if isinstance(event, PodWaiting):
        state.causes[key], state.categories[key] = event.cause, event.category
    elif key in state.causes and not (new and getattr(new.view, "waiting", False)):
        del state.causes[key], state.categories[key]


def _note_demand(state: State, pod: Object) -> None:
    """Count a pod, as it is first judged, among the kinds that the cell has seen."""
    assert isinstance(pod, Pod)
    names = [each.resource_claim_name for each in pod.spec.resource_claims]
    names += (each.resource_claim_name for each in pod.status.resource_claim_statuses)
    keys = (Key("ResourceClaim", pod.metadata.namespace, n) for n in dict.fromkeys(names) if n)
    views = (state.objects[key].view for key in keys if key in state.objects)
    state.fleet.note_demand(pod, [view for view in views if isinstance(view, ResourceClaim)])


def replace(state: State, key: Key, old: Entry | None, new: Entry | None) -> None:
    """Swap one version of an object for another, in every index."""
    before, after = old.view if old else None, new.view if new else None
    if new:
        state.objects[key] = new
    if after and not before:
        state.by_uid[after.metadata.uid] = key
        state.gone.discard(after.metadata.uid)
        state.departed.pop(after.metadata.uid, None)
        state.contents.setdefault(key.namespace, set()).add(key)
    elif before and not after:
        uid = before.metadata.uid
        del state.objects[key], state.by_uid[uid]
        _remove(state.contents, key.namespace, key)
        if uid in state.dependants or uid in state.reserved_claims:
            state.gone.add(uid)
        state.departed[uid] = None
        if len(state.departed) > DEPARTED_WINDOW:
            state.departed.popitem(last=False)
    had = before.metadata.owner_references if before else ()
    if had != (has := after.metadata.owner_references if after else ()):
        _refile(state, state.dependants, key, had, has)
    if (kind := key.kind) == "ResourceClaim":
        held = before.status.reserved_for if isinstance(before, ResourceClaim) else ()
        if held != (holds := after.status.reserved_for if isinstance(after, ResourceClaim) else ()):
            _refile(state, state.reserved_claims, key, held, holds)
    elif kind == "Pod":
        gang_members.refile(state.gangs, key, before, after)
        if before:
            state.finished.discard(before.metadata.uid)
        if state.in_cluster and isinstance(after, Pod) and after.finished:
            state.finished.add(after.metadata.uid)
    elif kind == "Node" and not (old and new):
        state.node_sets.replace(key.name, new.created if new else None)
    elif isinstance(after, CustomResourceDefinition):
        state.definitions[after.defines] = after
    elif isinstance(before, CustomResourceDefinition):
        del state.definitions[before.defines]
    elif isinstance(after, PriorityClass) and after.global_default:
        state.default_priority = after
    elif isinstance(before, PriorityClass) and before.global_default:
        state.default_priority = None
    state.fleet.quotas.replace(key, before, after)
    state.fleet.queues.replace(key, before, after)
    if state.unheard is None or kind not in ("Pod", "ResourceClaim"):
        state.tell_fleet(key, before, new)
    elif state.unheard.setdefault(key, before) is None and after is None:
        del state.unheard[key]  # it came and went


def _refile(
    state: State, index: dict[str, set[Key]], key: Key, old: _References, new: _References
) -> None:
    before, after = [each.uid for each in old], [each.uid for each in new]
    for uid in after:
        index.setdefault(uid, set()).add(key)
        if uid in state.departed:
            state.gone.add(uid)
    for uid in set(before).difference(after):
        _remove(index, uid, key)
        if uid not in state.dependants and uid not in state.reserved_claims:
            state.gone.discard(uid)


def _remove(index: dict[str, set[Key]], name: str, key: Key) -> None:
    index[name].remove(key)
    if not index[name]:
        del index[name]
