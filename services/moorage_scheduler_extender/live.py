"""What the cluster shows of Moorage's unbound pods that the ledger leaves out."""

from collections.abc import Callable, Container
from dataclasses import dataclass

from moorage_schemas.causes import Cause, conditions, render
from moorage_schemas.cluster import GATE
from moorage_schemas.meta import Json, Key

# kube-scheduler counts the nodes that give each reason, and writes "1 refusal by Moorage: …".
_REFUSAL = "refusal by Moorage"
# All that it writes on the pods under a CompositePodGroup, whoever has refused them.
_NO_REASON = "pod group is unschedulable"


@dataclass(slots=True)
class LivePod:
    """A pod that has no node in the cluster, and what this extender has said of it."""

    key: Key
    uid: str
    version: int = 0
    nominated: str = ""
    gates: tuple[str, ...] = ()
    lacks_claims: bool = False  # that have yet to be made from their templates
    verdict: str = ""  # the message with which it is marked as unschedulable

    told: Cause | None = None  # the gist of its last refusal
    noted: Cause | None = None  # the gist of the last one that was left as an Event
    accepted: str = ""  # the attempt for which `filter` has given its node
    woken: str = ""  # the attempt for which kube-scheduler was made to ask again
    relabelled: str = ""  # the same, after it had refused the pod for want of its siblings
    stuck: str = ""  # the attempt about which it will ask only once those siblings are bound
    nominating: tuple[str, str] = ("", "")  # the node that was last written, and the attempt
    nominations: int = 0  # how often
    unanswered_bindings: int = 0
    is_probed: bool = False  # whether it is known why its claim is not made
    # Its attempt, since when kube-scheduler has not asked about that, and a verdict from before.
    unheard: tuple[str, float] = ("", 0)
    outdated_verdict: str = ""
    unbound: tuple[str, float] = ("", 0)  # its attempt, and since when that has had no bind call

    @property
    def is_gated(self) -> bool:
        """Whether only Moorage's gate keeps it from kube-scheduler."""
        return self.gates == (GATE,)

    @property
    def is_refused_by_others(self) -> bool:
        """Whether kube-scheduler last found no node for it, and so never asked the extender."""
        return self.verdict not in ("", self.outdated_verdict) and _REFUSAL not in self.verdict

    @property
    def lacks_reason(self) -> bool:
        """Whether kube-scheduler has marked it as unschedulable without saying why."""
        return self.verdict == _NO_REASON

    def see(self, document: Json) -> None:
        """Take in a version of the pod, unless a later one has been seen."""
        version = int(document["metadata"].get("resourceVersion") or 0)
        if version <= self.version:
            return
        self.version = version
        self.nominated = (document.get("status") or {}).get("nominatedNodeName") or ""
        self.gates = tuple(each["name"] for each in document["spec"].get("schedulingGates") or ())
        self.lacks_claims = _lacks_claims(document)
        refusals = (c for c in conditions.all_of(document) if c.get("reason") == "Unschedulable")
        self.verdict = next((each.get("message") or "" for each in refusals), "")
        if self.verdict != self.outdated_verdict:
            self.outdated_verdict = ""  # the same words may come again, as a new verdict

    def edit(self, **metadata: Json) -> Json:
        """Return the start of a patch that lands only on the pod as it was last seen."""
        return {"metadata": {"uid": self.uid, "resourceVersion": str(self.version), **metadata}}


class LivePods(dict[Key, LivePod]):
    """The unbound pods of Moorage's profiles. Each of `listeners` hears of every version."""

    def __init__(self, schedulers: Container[str]) -> None:
        super().__init__()
        self.listeners: list[Callable[[Key], None]] = []
        self._schedulers = schedulers

    def see(self, key: Key, document: Json | None) -> None:
        """Take in what the watch of pods shows. None is a pod that has gone."""
        spec = document["spec"] if document else {}
        is_ours = spec.get("schedulerName") in self._schedulers
        if not (document and is_ours) or spec.get("nodeName"):
            self.pop(key, None)
            return
        uid = document["metadata"]["uid"]
        if (live := self.of(key, uid)) is None:
            live = self[key] = LivePod(key, uid)
        live.see(document)
        for listener in self.listeners:
            listener(key)

    def of(self, key: Key, uid: str) -> LivePod | None:
        """Return the pod of that name, if it has that uid."""
        live = self.get(key)
        return live if live and live.uid == uid else None


def refusal(key: Key, why: Cause) -> str:
    """Return a cause on one line, as a pod's own team may read it."""
    return f"{_REFUSAL}: {' '.join(render(why, [key.namespace]).split()).rstrip('.')}"


def _lacks_claims(pod: Json) -> bool:
    made = {each["name"] for each in (pod.get("status") or {}).get("resourceClaimStatuses") or ()}
    entries = pod["spec"].get("resourceClaims") or ()
    return any(e.get("resourceClaimTemplateName") and e["name"] not in made for e in entries)
