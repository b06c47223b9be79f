"""What `moorage explain` says of each kind."""

from collections import Counter
from collections.abc import Sequence
from textwrap import indent
from typing import TypeVar

import msgspec

from moorage_cli import queue_texts
from moorage_cli.exits import BadInput
from moorage_cli.lookups import Lookup, views
from moorage_cli.placements import devices, held_by_consumer
from moorage_ledger.facts.pods import gang_name
from moorage_ledger.usage.roster import Roster
from moorage_schemas.core import Node, Pod, Taint
from moorage_schemas.endings import ending_of
from moorage_schemas.gangs import declaration_of
from moorage_schemas.kinds import Kind
from moorage_schemas.meta import Json, Key, Object, condition
from moorage_schemas.queues import Queue
from moorage_schemas.quota import ResourceQuota
from moorage_schemas.resource import DeviceResult, DeviceTaintRule, ResourceClaim, ResourceSlice
from moorage_schemas.scheduling import CompositePodGroup, PodGroup
from moorage_schemas.text import listed, plural
from moorage_solver.devices import DeviceId, Published
from moorage_solver.pods.requests import plugin_devices
from moorage_solver.pods.standing import node_of, pod_group_of, team_of

V = TypeVar("V", bound=Object)
_MOST_NAMED = 5


class Explanation:
    """Collects the lines that explain one object, and whether that object waits."""

    def __init__(self, lookup: Lookup) -> None:
        self.lines: list[str] = []
        self.waits = False
        self._lookup = lookup

    async def of(self, kind: Kind, name: str) -> None:
        """Explain an object of the lookup's namespace. Raises `BadInput` if there is none."""
        key = Key(kind.name, self._lookup.namespace if kind.namespaced else "", name)
        if kind.name == "Device":
            await self._device(key)
        elif kind.name != "Gang" and (found := await self._lookup.documents(kind, *key[1:])):
            await self._object(key, msgspec.convert(found[0], kind.view), found[0])
        # Other projects call their gangs PodGroups too.
        elif kind.name in ("Gang", "PodGroup") and (members := await self._members(key, name)):
            await self._gang(key._replace(kind="Gang"), members)
        elif kind.name == "Node" and await self._is_implied(name):
            self.lines.append(f"{key}: It has no Node object, and is known by its ResourceSlices")
            await self._pods_on(name)
        else:
            raise self._absent(key)

    async def _object(self, key: Key, view: Object, document: Json) -> None:
        declared = declaration_of(view)
        if isinstance(view, Pod):
            self.waits = view.waiting
            await self._pod(view, str(ending_of(document)))
        elif isinstance(view, Queue):
            await self._queue(key, view, document)
        elif isinstance(view, ResourceClaim):
            await self._claim(key, view)
        elif isinstance(view, Node):
            await self._node(key, view)
        elif key.kind in ("PodGroup", "CompositePodGroup"):
            groups = await self._groups_under(key)
            pods = await views(self._lookup, Pod, key.namespace)
            await self._gang(key, [pod for pod in pods if pod_group_of(pod) in groups])
        elif declared and declared.gang:
            await self._gang(key, await self._members(key, declared.gang.rpartition("/")[2]))
        else:
            self._other(key, view, document)

    async def _pod(self, pod: Pod, ending: str = "") -> None:
        meta = pod.metadata
        where = f" on {pod.spec.node_name}" if pod.placed else ""
        self.lines.append(f"Pod {meta.namespace}/{meta.name}: {pod.standing}{where}")
        self._detail(ending)
        self._detail(await self._why(pod))
        for name in dict.fromkeys(pod.claim_names if pod.placed else ()):
            for claim in await views(self._lookup, ResourceClaim, meta.namespace, name):
                if allocation := claim.status.allocation:
                    self._detail(f"Claim {name}: {devices(allocation.devices.results)}")

    async def _claim(self, key: Key, claim: ResourceClaim) -> None:
        self.waits = claim.status.allocation is None
        standing = "Not allocated" if self.waits else f"Allocated {devices(_results(claim))}"
        self.lines.append(f"{key}: {standing}")
        pods = await views(self._lookup, Pod, key.namespace)
        users = [pod for pod in pods if key.name in pod.claim_names and not pod.finished]
        if self.waits and not users:
            self._detail("No pod asks for it, and a claim is allocated only for a pod.")
        for pod in users:
            await self._pod(pod)

    async def _members(self, key: Key, gang: str) -> list[Pod]:
        pods = await views(self._lookup, Pod, key.namespace)
        return [pod for pod in pods if gang_name(pod) == gang]

    async def _groups_under(self, top: Key) -> set[Key]:
        """Return a group, with all groups below it."""
        found = {top}
        if top.kind == "CompositePodGroup":
            groups: list[PodGroup | CompositePodGroup] = [
                *await views(self._lookup, PodGroup, top.namespace),
                *await views(self._lookup, CompositePodGroup, top.namespace),
            ]
            parents = {
                top._replace(kind=type(group).__name__, name=group.metadata.name): top._replace(
                    name=group.spec.parent_composite_pod_group_name or ""
                )
                for group in groups
            }
            while more := {key for key, parent in parents.items() if parent in found} - found:
                found |= more
        return found

    async def _gang(self, key: Key, members: Sequence[Pod]) -> None:
        standings = Counter(pod.standing.lower() for pod in members)
        counts = ", ".join(f"{count} {word}" for word, count in sorted(standings.items()))
        self.lines.append(f"{key}: {counts or 'no pod names it'}")
        if nodes := Counter(filter(None, map(node_of, members))):
            places = [f"{node} ({count})" for node, count in sorted(nodes.items())]
            self._detail(f"On {listed(places, _MOST_NAMED)}.")
        self.waits = not members or any(pod.waiting for pod in members)
        await self._waiting(members)

    async def _queue(self, key: Key, queue: Queue, document: Json) -> None:
        status = queue.status
        self.waits = status.waiting_pods > 0
        placed = plural(status.running_pods, "pod")
        self.lines.append(f"{key}: {placed} placed, {status.waiting_pods} waiting")
        queues = {each.metadata.name: each for each in await views(self._lookup, Queue)}
        for line in queue_texts.sentences(queue, queues.values()):
            self._detail(line)
        self._conditions(document)
        roster, pods = Roster(queues), []
        for namespace in dict.fromkeys(queue.spec.namespaces if self.waits else ()):
            pods += await views(self._lookup, Pod, namespace)
        await self._waiting([pod for pod in pods if roster.queue_of(team_of(pod)) == key.name])

    async def _waiting(self, members: Sequence[Pod]) -> None:
        """Say why those of some pods wait that do, once for each reason."""
        waiting: dict[str, list[Pod]] = {}
        for pod in members:
            if pod.waiting:
                waiting.setdefault(_recorded(pod), []).append(pod)
        for pods in list(waiting.values())[:_MOST_NAMED]:
            names = listed([pod.metadata.name for pod in pods], _MOST_NAMED)
            self._detail(f"{names} {'waits' if len(pods) == 1 else 'wait'}:")
            self._detail(indent(await self._why(pods[0]), "  "))
        if len(waiting) > _MOST_NAMED:
            self._detail(f"Others wait for {plural(len(waiting) - _MOST_NAMED, 'more reason')}.")

    async def _node(self, key: Key, node: Node) -> None:
        cordon = ", cordoned" if node.spec.unschedulable else ""
        self.lines.append(f"{key}: {'Ready' if node.ready else 'Not ready'}{cordon}")
        self._taints(node.spec.taints)
        await self._pods_on(key.name)

    async def _is_implied(self, node: str) -> bool:
        return any(each.spec.node_name == node for each in await views(self._lookup, ResourceSlice))

    async def _pods_on(self, node: str) -> None:
        held = held_by_consumer(await views(self._lookup, ResourceClaim))
        for pod in await views(self._lookup, Pod):
            meta = pod.metadata
            if node_of(pod) == node:
                has = [f"{count} {name}" for name, count in plugin_devices(pod).items()]
                has += [devices(held[meta.uid])] if held.get(meta.uid) else []
                what = f" with {'; '.join(has)}" if has else ""
                self._detail(f"Pod {meta.namespace}/{meta.name}: {pod.standing}{what}")
            elif pod.waiting and pod.status.nominated_node_name == node:
                self._detail(f"Pod {meta.namespace}/{meta.name}: Waiting, and nominated for it")

    async def _device(self, key: Key) -> None:
        def is_named(device: DeviceId) -> bool:
            return key.name in (str(device), f"{device.pool}/{device.name}", device.name)

        slices = await views(self._lookup, ResourceSlice)
        every = (Published.of(device, each.spec) for each in slices for device in each.spec.devices)
        published = {device.id: device for device in every if is_named(device.id)}
        holders: dict[DeviceId, list[str]] = {}
        for claim in await views(self._lookup, ResourceClaim):
            for result in _results(claim):
                if is_named(device := DeviceId(result.driver, result.pool, result.device)):
                    holders.setdefault(device, []).append(_holder(claim, result))
        if not (published or holders):
            raise self._absent(key)
        rules = await views(self._lookup, DeviceTaintRule)
        for device in sorted(published.keys() | holders.keys()):
            standing = "Published" if device in published else "No longer published"
            self.lines.append(f"Device {device}: {standing}")
            self._taints(published[device].taints if device in published else ())
            self._taints([rule.spec.taint for rule in rules if _names(rule, device)])
            for line in holders.get(device, ["No claim that you can see holds it."]):
                self._detail(line)

    def _other(self, key: Key, view: Object, document: Json) -> None:
        meta = view.metadata
        since = meta.deletion_timestamp
        leaving = f", being deleted since {since}" if since else ""
        self.lines.append(f"{key}: Created at {meta.creation_timestamp}{leaving}")
        if leaving and meta.finalizers:
            self._detail(f"It waits for the finalizers {', '.join(meta.finalizers)}.")
        if isinstance(view, ResourceQuota):
            for use in view.status.uses():
                what = f"{use.resource} {use.class_name}".rstrip()
                self._detail(f"{what}: {' of '.join(use.amounts)}")
        elif isinstance(view, ResourceSlice):
            where = f" on {view.spec.node_name}" if view.spec.node_name else ""
            count = plural(len(view.spec.devices), "device")
            self._detail(f"It publishes {count} of {view.spec.driver}{where}.")
        elif isinstance(view, DeviceTaintRule):
            self._taints([view.spec.taint])
        elif key.kind == "DeviceClass":
            for selector in document.get("spec", {}).get("selectors", ()):
                self._detail(f"It selects {selector.get('cel', {}).get('expression')}")
        self._conditions(document)

    def _conditions(self, document: Json) -> None:
        status = document.get("status")
        stated = status.get("conditions") if isinstance(status, dict) else None
        for each in stated if isinstance(stated, list) else ():  # a custom status may be anything
            if isinstance(each, dict):
                self._detail(f"{each.get('type')}: {each.get('status')}. {each.get('message', '')}")

    async def _why(self, pod: Pod) -> str:
        key = Key("Pod", pod.metadata.namespace, pod.metadata.name)
        return (await self._lookup.explanation(key) if pod.waiting else "") or _recorded(pod)

    def _taints(self, taints: Sequence[Taint]) -> None:
        for taint in taints:
            value = f"={taint.value}" if taint.value else ""
            self._detail(f"Taint {taint.key}{value}:{taint.effect}")

    def _detail(self, text: str) -> None:
        if text:
            self.lines.append(indent(text.rstrip(), "  "))

    def _absent(self, key: Key) -> BadInput:
        when = "" if self._lookup.seq is None else f" at seq {self._lookup.seq}"
        return BadInput(f"there is no {key}{when}; `moorage history` knows those that are gone")


def _recorded(pod: Pod) -> str:
    scheduled = condition(pod.status.conditions, "PodScheduled")
    return scheduled.message if scheduled else ""


def _results(claim: ResourceClaim) -> Sequence[DeviceResult]:
    return claim.status.allocation.devices.results if claim.status.allocation else ()


def _holder(claim: ResourceClaim, result: DeviceResult) -> str:
    how = "Watched" if result.admin_access else "Shared" if result.share_id else "Held"
    users = listed([each.name for each in claim.status.reserved_for] or ["no pod"], _MOST_NAMED)
    return f"{how} by claim {claim.metadata.namespace}/{claim.metadata.name}, for {users}."


def _names(rule: DeviceTaintRule, device: DeviceId) -> bool:
    """Tell whether a rule selects a device by its driver, pool and name alone."""
    selector = rule.spec.device_selector
    if selector is None or selector.device_class_name or selector.selectors:
        return False
    wanted = selector.driver, selector.pool, selector.device
    return all(name in (None, "", own) for name, own in zip(wanted, device, strict=True))
