"""The writes that make a decision real in the cluster, and those that take it back.

Each may be repeated. Each names the version that it is based on, so a write that was held up on
its way cannot land after it has been taken back.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

import anyio
import msgspec

from moorage_client import AlreadyExists, ApiError, Conflict, Invalid, NotFound
from moorage_ledger.cluster import mirroring
from moorage_ledger.cluster.conflicts import conflicts
from moorage_ledger.lifecycle import claims, eviction, pending_writes
from moorage_ledger.scheduling import binding_conditions
from moorage_ledger.scheduling.placing import EXTENDED_STATUS
from moorage_ledger.state.state import State
from moorage_objects.conform import conform
from moorage_objects.versions import from_stored
from moorage_scheduler_extender import claim_protobuf
from moorage_scheduler_extender.api import RETRY, Api, retry_api
from moorage_scheduler_extender.live import LivePod
from moorage_scheduler_extender.mirror import ClusterMirror
from moorage_scheduler_extender.required_plugins import must_be_pinned, requiring_agent
from moorage_scheduler_extender.rivals import PendingRivals
from moorage_schemas.causes import Cause, cause, render
from moorage_schemas.core import NODE_ALLOCATABLE, Pod
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Json, Key
from moorage_schemas.resource import DELETE_PROTECTION, Allocation, ResourceClaim
from moorage_service.clock import now
from moorage_solver.devices import DeviceId
from moorage_solver.pods.demand import ALIGNED
from moorage_solver.pods.extended import EXTENDED_CLAIM

_LOOK_AGAIN_SECONDS = 5
_OF_CLAIMS = (EXTENDED_STATUS, NODE_ALLOCATABLE)  # what a pod's status says of its claims
_GATED = {
    "admin_access": "DRAAdminAccess",
    "share_id": "DRAConsumableCapacity",
    "consumed_capacity": "DRAConsumableCapacity",
    "binding_conditions": "DRADeviceBindingConditions",
}


class Abandoned(Exception):
    """The bind cannot go on, for the reason given."""


class WriteBack:
    """Writes claims and Bindings as the ledger has them."""

    def __init__(
        self, api: Api, state: State, mirror: ClusterMirror, rivals: PendingRivals
    ) -> None:
        self._rivals = rivals
        self._api = api
        self._client = api.client
        self._state = state
        self._mirror = mirror
        # Pods that share a claim would only trip over each other's versions.
        self._locks: WeakValueDictionary[Key, anyio.Lock] = WeakValueDictionary()

    async def reserve(self, key: Key, pod: Pod) -> Json:
        """Give the claim its finalizer, then its allocation and the pod or its PodGroup."""
        uid = self._consumer(key, pod)
        async with self._lock(key):
            if pending_writes.has(self._reserved(key, uid), pending_writes.CREATION):
                made = await self._api.write(key.namespace, "binding", partial(self._create, key))
                await self._mirror.reach(key.kind, made)  # for its uid
            return await self._api.write(key.namespace, "binding", partial(self._reserve, key, uid))

    async def allocate(self, key: Key, pod: Pod) -> None:
        """Reserve a claim, once other schedulers have had the chance to take its devices first."""
        if await self._rivals.let_go_first():
            await self._mirror.flushed(key.kind)
        await self.reserve(key, pod)

    async def describe_claims(self, pod: Pod, live: LivePod) -> None:
        """Name the claim for a pod's extended resources, and what its devices take of the node."""
        if not (pod.status.extended_resource_claim_status or pod.status.node_allocatable_claims):
            return
        if (entry := self._state.with_uid(live.uid)) is None:
            raise Abandoned("it has been deleted")
        stored = entry.document()["status"]
        status = {"status": {field: stored[field] for field in _OF_CLAIMS if field in stored}}

        async def patch() -> None:
            live.see(await self._api.patch(live.key, live.edit() | status, "status"))

        await self._api.write(live.key.namespace, "binding", patch)

    async def await_conditions(
        self, key: Key, pod: Pod, on_waiting: Callable[[Cause], Awaitable[None]]
    ) -> None:
        """Wait until the claim's devices have met their binding conditions."""
        uid, is_shown = self._consumer(key, pod), False
        claim = self._reserved(key, uid)
        results = claim.status.allocation.devices.results if claim.status.allocation else ()
        while any(result.binding_conditions for result in results):
            change = self._mirror.next_change(key)
            found = await retry_api(
                partial(self._api.read, key, claim.metadata.uid), binding_conditions.TIMEOUT
            )
            live = _view(found or {})
            if all(consumer.uid != uid for consumer in live.status.reserved_for):
                raise Abandoned(f"{key} has been released")
            readiness = binding_conditions.readiness([live], now())
            if readiness.failure:
                raise Abandoned(render(readiness.failure))
            if not readiness.awaited:
                return
            if not is_shown:
                is_shown = True
                await on_waiting(binding_conditions.awaiting(pod.spec.node_name, readiness))
            with anyio.move_on_after(_LOOK_AGAIN_SECONDS):
                await change.wait()

    async def bind(self, pod: Pod, node: str, seen: LivePod) -> None:
        """Write the pod's Binding."""
        meta, attempt = pod.metadata, pending_writes.attempt(pod)
        key, aligned = Key("Pod", meta.namespace, meta.name), meta.annotations.get(ALIGNED)
        annotations = {ALIGNED: aligned} if aligned else {}
        is_pinned = must_be_pinned(self._state, pod)
        metadata: Json = {"name": meta.name, "namespace": meta.namespace, "uid": meta.uid}
        metadata |= {"resourceVersion": str(seen.version), "annotations": annotations}
        target = {"apiVersion": "v1", "kind": "Node", "name": node}
        body = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}

        async def catch_up() -> bool:
            """Base the Binding on the pod as it is now. Return whether it is still needed."""
            live = await self._api.read(key, meta.uid)
            if live and live["spec"].get("nodeName") == node:
                # By an earlier try whose answer was lost, or by someone else.
                await self.require_agent(pod, live)
                return False
            theirs = _still_bindable(live, attempt)["metadata"]
            metadata["resourceVersion"] = theirs["resourceVersion"]
            if is_pinned:
                required = requiring_agent(theirs.get("annotations") or {})
                metadata["annotations"] = annotations | required
            return True

        async def post() -> None:
            seen.unanswered_bindings += 1
            try:
                await self._client.create(self._api.resources["Pod"], body, subresource="binding")
            except ApiError as error:
                if not _may_yet_land(error):
                    seen.unanswered_bindings -= 1
                if not isinstance(error, Conflict | NotFound) or await catch_up():
                    raise

        # The ledger does not have the plugins that the pod's owner requires, which must be kept.
        if not is_pinned or await self._api.write(key.namespace, "binding", catch_up):
            await self._api.write(key.namespace, "binding", post)

    async def require_agent(self, pod: Pod, live: Json) -> None:
        """Give a pod that someone else has bound the required plugins that our Binding carries."""
        meta = live["metadata"]
        if not must_be_pinned(self._state, pod):
            return
        if not (required := requiring_agent(meta.get("annotations") or {})):
            return
        patch = {"metadata": {"resourceVersion": meta["resourceVersion"], "annotations": required}}
        with suppress(Invalid):  # it is bound all the same, and needs its claims
            await self._client.patch(
                self._api.resources["Pod"], meta["name"], patch, namespace=meta["namespace"]
            )

    async def fence(self, key: Key, uid: str, attempt: str, *, is_in_doubt: bool) -> Json | None:
        """Return the pod, if it exists. Unless it is bound, this attempt can never bind it.

        `is_in_doubt` says that a Binding may be on its way.
        """
        live = await self._api.read(key, uid)
        if live is None or live["spec"].get("nodeName"):
            return live
        if is_in_doubt:
            based_on = {"resourceVersion": live["metadata"]["resourceVersion"]}
            marked = {"metadata": based_on | {"annotations": {RETRY: attempt}}}
            live = await self._api.patch(key, marked)
        if stale := dict.fromkeys(field for field in _OF_CLAIMS if field in live["status"]):
            based_on = {"resourceVersion": live["metadata"]["resourceVersion"]}
            live = await self._api.patch(key, {"metadata": based_on, "status": stale}, "status")
        return live

    async def retract(self, key: Key, claim: ResourceClaim, uid: str) -> Json | None:
        """Take the consumer off the claim, and with the last one the allocation and finalizer.

        A claim that was made for the pod's extended resources is deleted.
        """
        async with self._lock(key):
            live = await self._api.read(key, claim.metadata.uid)
            if live is not None:
                live = await self._without(live, uid)
            if EXTENDED_CLAIM in claim.metadata.annotations:
                with suppress(NotFound):
                    resource = self._api.resources[key.kind]
                    await self._client.delete(resource, key.name, namespace=key.namespace)
            return live

    async def deallocate(self, key: Key, claim: ResourceClaim) -> None:
        """Clear a claim that no pod uses, unless it has gained a consumer."""
        known = {each.uid for each in claim.status.reserved_for}
        async with self._lock(key):
            live = await self._api.read(key, claim.metadata.uid)
            if live and {each.uid for each in _view(live).status.reserved_for} <= known:
                cleared = await self._update_status(live | {"status": {}}, is_allocated=False)
                await self._unprotect(cleared)

    async def _without(self, live: Json, uid: str) -> Json:
        consumers = (live.get("status") or {}).get("reservedFor") or []
        if len(others := [each for each in consumers if each["uid"] != uid]) < len(consumers):
            live["status"] = live["status"] | {"reservedFor": others} if others else {}
            live = await self._update_status(live, is_allocated=bool(others))
        return await self._unprotect(live)

    async def _unprotect(self, live: Json) -> Json:
        finalizers = live["metadata"].get("finalizers") or []
        if DELETE_PROTECTION in finalizers and not (live.get("status") or {}).get("allocation"):
            finalizers.remove(DELETE_PROTECTION)
            live = await self._update_finalizers(live)
        return live

    async def _create(self, key: Key) -> Json:
        if (entry := self._state.objects.get(key)) is None:
            raise Abandoned(f"{key} has been released")
        stored, resource = entry.document(), self._api.resources[key.kind]
        # To block its owner's deletion would take a right on the pod's finalizers.
        owner = stored["metadata"]["ownerReferences"][0] | {"blockOwnerDeletion": None}
        metadata: Json = {"name": key.name, "namespace": key.namespace, "ownerReferences": [owner]}
        metadata["annotations"] = {EXTENDED_CLAIM: "true"}
        claim = {"kind": key.kind, "metadata": metadata, "spec": stored["spec"]}
        try:
            body = from_stored(claim, KINDS[key.kind], self._api.version(key.kind))
            return await self._client.create(resource, body)
        except AlreadyExists:  # by an earlier try whose answer was lost
            return await self._client.get(resource, key.name, namespace=key.namespace)

    def _consumer(self, key: Key, pod: Pod) -> str:
        """Return the uid of the pod, or of its PodGroup if the claim is reserved for that."""
        claim, uid = self._state.fleet.claims.get(key), pod.metadata.uid
        if key in self._state.reserved_claims.get(uid, ()) or not claim:
            return uid
        is_groups = claims.is_held_by_group(claim, pod)
        groups = (each.uid for each in claim.status.reserved_for if each.resource == "podgroups")
        return next(groups) if is_groups else uid

    def _lock(self, key: Key) -> anyio.Lock:
        return self._locks.setdefault(key, anyio.Lock(fast_acquire=True))

    def _reserved(self, key: Key, uid: str) -> ResourceClaim:
        claim = pending_writes.reserved(self._state, uid).get(key)
        if claim is None:
            raise Abandoned(f"{key} has been released, or allocated by another scheduler")
        return claim

    async def _reserve(self, key: Key, uid: str) -> Json:
        live = await self._protect(key, self._reserved(key, uid))
        claim = self._reserved(key, uid)
        wanted, status = claim.status.allocation, live.get("status") or {}
        written = _view(live).status.allocation if status.get("allocation") else None
        if not wanted or (written and not mirroring.same_devices(written, wanted)):
            raise Abandoned(f"{key} has been allocated by another scheduler")
        consumers = status.get("reservedFor") or []
        if written and any(consumer["uid"] == uid for consumer in consumers):
            return live
        if uid not in pending_writes.consumers(claim):
            raise Abandoned(f"{key} has been released")  # and the ledger is about to free it
        if not written:
            self._give_way(key, wanted)
            if loss := self._loss(claim, wanted):
                raise Abandoned(loss)
        ours = next(each for each in claim.status.reserved_for if each.uid == uid)
        allocation = status.get("allocation") or msgspec.to_builtins(wanted)
        consumers = [*consumers, msgspec.to_builtins(ours)]
        live["status"] = status | {"allocation": allocation, "reservedFor": consumers}
        live = await self._update_status(live, is_allocated=bool(written))
        if not written:
            _check_kept(wanted, live)
        return live

    def _give_way(self, key: Key, wanted: Allocation) -> None:
        if clashes := conflicts(self._state, key, wanted):
            raise Abandoned(f"another scheduler came first: {render(clashes[0], [key.namespace])}")

    def _loss(self, claim: ResourceClaim, wanted: Allocation) -> str:
        """Say what has become of a device since it was assigned, if anything has."""
        for each in wanted.devices.results:
            if not self._state.fleet.published(DeviceId(each.driver, each.pool, each.device)):
                return render(cause("device-unpublished", device=each.device))
        lost = eviction.lost_device(self._state, claim, now())
        return render(lost) if lost else ""

    async def _protect(self, key: Key, claim: ResourceClaim) -> Json:
        """Give a claim its finalizer, and return the claim as the cluster then has it."""
        uid, resource = claim.metadata.uid, self._api.resources[key.kind]
        if not claim.spec.devices.config:
            patch = {"metadata": {"uid": uid, "finalizers": [DELETE_PROTECTION]}}
            return await self._client.patch(
                resource, key.name, patch, namespace=key.namespace, kind="strategic"
            )
        if (live := await self._api.read(key, uid)) is None:
            raise Abandoned(f"{key} has been deleted")
        if DELETE_PROTECTION in live["metadata"].setdefault("finalizers", []):
            return live
        live["metadata"]["finalizers"].append(DELETE_PROTECTION)
        return await self._update_finalizers(live)

    async def _update_finalizers(self, claim: Json) -> Json:
        return await claim_protobuf.update(
            self._client, self._api.resources["ResourceClaim"], claim, None
        )

    async def _update_status(self, claim: Json, *, is_allocated: bool) -> Json:
        """Write a claim's status. `is_allocated` says that it had an allocation, and keeps it."""
        resource = self._api.resources["ResourceClaim"]
        if is_allocated and claim["status"]["allocation"].get("devices", {}).get("config"):
            return await claim_protobuf.update(self._client, resource, claim, "status")
        claim["metadata"].pop("managedFields", None)  # left as they are, and not worth sending
        return await self._client.update(resource, claim, subresource="status")


def _may_yet_land(error: ApiError) -> bool:
    """Tell whether a write that got this error may have taken effect, or still may.

    A failing webhook gives an InternalError. Other faults may come from etcd, or a proxy.
    """
    return error.code >= 500 and error.reason != "InternalError"


def _view(claim: Json) -> ResourceClaim:
    cut = {
        "metadata": {"name": claim.get("metadata", {}).get("name")},
        "status": claim.get("status"),
    }
    with suppress(msgspec.ValidationError):
        return msgspec.convert(cut, ResourceClaim)
    return msgspec.convert(conform(cut, ResourceClaim)[0], ResourceClaim)  # without its nulls


def _check_kept(wanted: Allocation, live: Json) -> None:
    """Raise `Abandoned` if the cluster has not stored an allocation whole.

    kube-apiserver drops what its gates do not allow, and the rest would mean something else.
    """
    written = _view(live).status.allocation or Allocation()
    for ours, theirs in zip(wanted.devices.results, written.devices.results, strict=False):
        for field, gate in _GATED.items():
            if getattr(ours, field) and not getattr(theirs, field):
                raise Abandoned(f"the cluster lacks the feature gate {gate}")


def _still_bindable(pod: Json | None, attempt: str) -> Json:
    """Return the pod, or raise `Abandoned` if this attempt may no longer bind it."""
    if pod is None or pod["metadata"].get("deletionTimestamp"):
        raise Abandoned("the pod has been deleted")
    if node := pod["spec"].get("nodeName"):
        raise Abandoned(f"the pod has been bound to {node} by someone else")
    if attempt and (pod["metadata"].get("annotations") or {}).get(RETRY) == attempt:
        raise Abandoned("another extender has undone it")
    return pod
