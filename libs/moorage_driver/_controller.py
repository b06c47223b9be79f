"""The controller side of a driver: watches claims and PodSchedulings, and calls the author."""

import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal

import anyio
from anyio.abc import TaskStatus

from moorage_client import Client, ClientError, Conflict, NotFound, Object, Resource
from moorage_driver._allocating import Allocating, attempt_of
from moorage_driver._cache import Cache, Name, name_of
from moorage_driver._errors import DriverError
from moorage_driver._parameters import Parameters
from moorage_driver._queue import Queue
from moorage_driver._request import Allocation, Driver, Request

_PODS, _EVENTS = Resource("v1", "pods"), Resource("v1", "events")
_Item = tuple[Literal["claim", "scheduling"], Name]

logger = logging.getLogger("moorage_driver")


class Controller:
    """The part of a driver that allocates driver-managed claims. Run one for each driver.

    `allocate(request, node)` and `deallocate(uid)` must be safe to repeat. `node` is None for an
    immediate claim. `unsuitable_nodes(requests, nodes)` judges a pod's claims together. The two
    `..._parameters` functions take the object that a `parametersRef` names, or None.
    `restore(uid, allocation)` is called at the start for each claim that is allocated already.
    """

    def __init__(
        self,
        driver: str,
        client: Client,
        *,
        allocate: Callable[[Request, str | None], Awaitable[Allocation]],
        deallocate: Callable[[str], Awaitable[None]],
        unsuitable_nodes: Callable[[Sequence[Request], Sequence[str]], Awaitable[Collection[str]]]
        | None = None,
        claim_parameters: Callable[[Object | None], Any] = lambda found: found,
        class_parameters: Callable[[Object | None], Any] = lambda found: found,
        restore: Callable[[str, Allocation], None] | None = None,
        workers: int = 8,
        timeout: float = 60,
        recheck: float = 30,
    ) -> None:
        self._driver = Driver(
            driver,
            allocate,
            deallocate,
            unsuitable_nodes,
            claim_parameters,
            class_parameters,
            timeout,
        )
        self._client = client
        self._restore = restore
        self._workers = workers
        self._recheck = recheck
        self._classes = Cache(client, "resourceclasses")
        self._claims = Cache(client, "resourceclaims")
        self._schedulings = Cache(client, "podschedulings")
        self._parameters = Parameters(client)
        self._allocating = Allocating(self._driver, self._claims, self._queue_schedulings)
        self._queue: Queue[_Item] = Queue(f"{driver}-queue")
        self._unfinished: set[Name] = set()  # claims with an attempt under way
        self._complaints: dict[_Item, str] = {}

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Allocate and deallocate claims until cancelled.

        Cancelling is safe at any point: the next run finishes or undoes the rest.
        """
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._classes.follow, self._class_changed)
            tasks.start_soon(self._claims.follow, lambda name: self._queue.add(("claim", name)))
            tasks.start_soon(self._schedulings.follow, self._scheduling_changed)
            for cache in (self._classes, self._claims, self._schedulings):
                await cache.listed.wait()
            for claim in self._claims.objects.values():
                status = claim.get("status", {})
                if self._restore and self._allocating.is_ours(claim) and "allocation" in status:
                    self._restore(claim["metadata"]["uid"], Allocation._of(status["allocation"]))
            tasks.start_soon(self._queue.serve, self._work, self._workers)
            task_status.started()
            while True:
                await anyio.sleep(self._recheck)  # what is free may change without a word to us
                self._queue_schedulings()

    def _class_changed(self, name: Name) -> None:
        for claim_name, claim in self._claims.objects.items():
            if claim["spec"]["resourceClassName"] == name[1]:
                self._queue.add(("claim", claim_name))
        self._queue_schedulings()

    def _scheduling_changed(self, name: Name) -> None:
        self._queue.add(("scheduling", name))
        for claim_name in self._unfinished:
            self._queue.add(("claim", claim_name))

    def _queue_schedulings(self) -> None:
        for name in self._schedulings.objects:
            self._queue.add(("scheduling", name))

    async def _work(self, item: _Item) -> bool:
        kind, name = item
        cache = self._claims if kind == "claim" else self._schedulings
        try:
            await (self._sync_claim if kind == "claim" else self._sync_scheduling)(name)
        except Conflict:  # something was stale, which is no failure to report
            with suppress(ClientError):
                await cache.read(name)
            return False
        except NotFound:
            pass  # the watch will tell
        except Exception as error:
            is_expected = isinstance(error, DriverError | ClientError | TimeoutError)
            why = str(error) or type(error).__name__
            if self._complaints.get(item) != why and name in cache.objects:
                logger.warning("%s %s: %s", kind, "/".join(name), why, exc_info=not is_expected)
                await self._complain(cache.objects[name], why)
            self._complaints[item] = why
            return False
        self._complaints.pop(item, None)
        return True

    async def _sync_claim(self, name: Name) -> None:
        async with self._allocating.lock(name):
            self._unfinished.discard(name)
            if (claim := self._claims.objects.get(name)) is None:
                return
            status, is_deleted = claim.get("status", {}), "deletionTimestamp" in claim["metadata"]
            is_ours = self._allocating.is_ours(claim)
            if status.get("reservedFor"):
                return
            if is_deleted or status.get("deallocationRequested"):
                if is_ours:
                    await self._allocating.deallocate(claim)
            elif "allocation" in status:
                return
            elif claim["spec"]["allocationMode"] == "Immediate":
                if request := await self._request(claim):
                    await self._allocating.allocate(claim, request, None, None)
            elif is_ours:
                pod, node = attempt_of(claim)
                if (
                    node
                    and self._schedulings.objects.get(pod, {}).get("spec", {}).get("selectedNode")
                    == node
                ):
                    self._unfinished.add(name)
                else:
                    await self._allocating.deallocate(claim)

    async def _sync_scheduling(self, name: Name) -> None:
        scheduling = self._schedulings.objects.get(name)
        if scheduling is None or "deletionTimestamp" in scheduling["metadata"]:
            return
        pod = await self._client.get(_PODS, name[1], namespace=name[0])
        if "deletionTimestamp" in pod["metadata"] or not _owns(pod, scheduling):
            return
        if not (requests := await self._pending(pod)):
            return
        selected, nodes = (
            scheduling["spec"].get("selectedNode"),
            scheduling["spec"].get("potentialNodes", []),
        )
        unsuitable: Collection[str] = ()
        if self._driver.unsuitable_nodes:
            with self._driver.answering():
                unsuitable = set(
                    await self._driver.unsuitable_nodes(list(requests.values()), nodes)
                )
        if selected and selected not in unsuitable:
            for request in requests.values():
                await self._allocate_for(pod, request, selected)
            return
        struck = [node for node in nodes if node in unsuitable]
        before = scheduling.get("status", {}).get("resourceClaims", [])
        answers = {answer["name"]: answer for answer in before}
        answers |= {entry: {"name": entry, "unsuitableNodes": struck} for entry in requests}
        if (after := list(answers.values())) != before:
            await self._schedulings.write(
                scheduling | {"status": {"resourceClaims": after}}, "status"
            )

    async def _pending(self, pod: Object) -> dict[str, Request]:
        """Return the claims that this driver is to allocate for a pod, by the pod's names."""
        namespace, pod_name = name_of(pod)
        requests: dict[str, Request] = {}
        for entry in pod["spec"].get("resourceClaims", ()):
            name = namespace, entry.get("resourceClaimName") or f"{pod_name}-{entry['name']}"
            try:
                claim = await self._claims.read(name)
            except NotFound:
                continue  # one that slices serve
            if not (entry.get("resourceClaimName") or _owns(pod, claim)):
                continue  # it only has the name that the pod's own would have
            is_delayed = claim["spec"]["allocationMode"] != "Immediate"
            is_new = all(each.name != name[1] for each in requests.values())
            if (
                is_delayed
                and is_new
                and _is_open(claim)
                and (request := await self._request(claim))
            ):
                requests[entry["name"]] = request
        return requests

    async def _allocate_for(self, pod: Object, request: Request, node: str) -> None:
        async with self._allocating.lock(name := (request.namespace, request.name)):
            claim = await self._claims.read(name)
            if claim["metadata"]["uid"] == request.uid and _is_open(claim):
                await self._allocating.allocate(claim, request, pod, node)

    async def _request(self, claim: Object) -> Request | None:
        """Return a claim with its parameters, or None if it is another driver's."""
        class_name, (namespace, name) = claim["spec"]["resourceClassName"], name_of(claim)
        resource_class = self._classes.objects.get(("", class_name))
        if not resource_class or resource_class["driverName"] != self._driver.name:
            return None
        reference = resource_class.get("parametersRef")
        of_class = await self._parameters.fetch(
            reference, (reference or {}).get("namespace", "default")
        )
        of_claim = await self._parameters.fetch(claim["spec"].get("parametersRef"), namespace)
        return Request(
            namespace=namespace,
            name=name,
            uid=claim["metadata"]["uid"],
            class_name=class_name,
            parameters=self._driver.claim_parameters(of_claim),
            class_parameters=self._driver.class_parameters(of_class),
        )

    async def _complain(self, about: Object, why: str) -> None:
        """Leave a Warning Event. That of a PodScheduling goes on its pod, where people look."""
        meta = about["metadata"]
        involved = {"apiVersion": about["apiVersion"], "kind": about["kind"], "uid": meta["uid"]}
        if about["kind"] == "PodScheduling" and (owners := meta.get("ownerReferences")):
            involved = {field: owners[0][field] for field in involved}
        event = {
            "metadata": {"generateName": meta["name"][:50].rstrip(".-") + "-"},
            "involvedObject": involved | {"namespace": meta["namespace"], "name": meta["name"]},
            "type": "Warning",
            "reason": "Failed",
            "message": why[:1024],
            "source": {"component": self._driver.name},
            "firstTimestamp": (now := datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")),
            "lastTimestamp": now,
            "count": 1,
        }
        with suppress(ClientError):
            await self._client.create(_EVENTS, event, namespace=meta["namespace"])


def _owns(pod: Object, each: Object) -> bool:
    owners = each["metadata"].get("ownerReferences", ())
    return any(owner.get("uid") == pod["metadata"]["uid"] for owner in owners)


def _is_open(claim: Object) -> bool:
    return (
        "allocation" not in claim.get("status", {}) and "deletionTimestamp" not in claim["metadata"]
    )
