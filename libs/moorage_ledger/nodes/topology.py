"""What an agent says of its node, and its silence, as changes to the node's objects.

The agent's status is kept on the NodeResourceTopology, which is Moorage's in either mode. A
standalone cell shows it as the Node's Ready condition. In a cluster the Node is the kubelet's, so
it is shown as a taint on the agent's devices.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Raw, structs

from moorage_ledger.lifecycle import deletion
from moorage_ledger.nodes import zones
from moorage_ledger.state.draft import Draft, set_condition
from moorage_objects import refusals
from moorage_objects.admission import Admitted, admit
from moorage_objects.validation.names import is_subdomain
from moorage_schemas.commands import Hardware, Observe
from moorage_schemas.core import Node, QosOffer
from moorage_schemas.events import Noticed, Updated
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Json, Key, Object
from moorage_schemas.nrt import AGENT_STATUS, AgentStatus, NodeResourceTopology, ReportedUse
from moorage_topology import compute, gpus, qos
from moorage_topology.account import reported_use, with_use
from moorage_topology.kubelet.policy_options import options_of
from moorage_topology.layout import layout_of
from moorage_topology.nrt import UNPLUGGED, as_attributes, attributes_of
from moorage_topology.zones import CPU, is_memory

NOT_READY_TAINT = "moorage.dev/agent-not-ready"
MISSED_HEARTBEATS = 4

_MAX_PROBLEM = 1000  # characters
_DRIVERS = (compute.DRIVER, gpus.DRIVER)
_NO_GPUS = "in a cluster the vendor's driver owns the GPUs: start the agent without --offer-gpus"


class _Report(NamedTuple):
    """What an agent says of its hardware, once that has passed validation."""

    source: str
    node: Json
    topology: NodeResourceTopology
    slices: dict[str, list[Json]]  # by driver


class _Notice(NamedTuple):
    reason: str
    text: str
    warning: bool = True


def agent_status(view: Object | None) -> AgentStatus | None:
    """Return the status of the agent that keeps this object, or None if no agent does."""
    is_topology = isinstance(view, NodeResourceTopology)
    text = view.metadata.annotations.get(AGENT_STATUS) if view and is_topology else None
    return msgspec.json.decode(text, type=AgentStatus) if text else None


def observe(draft: Draft, action: Observe) -> None:
    """Bring a node's objects in line with its agent's report. Raises `Refused`."""
    name, problem = action.node, action.problem
    report = None
    if not is_subdomain(name):
        raise refusals.bad_request(f"{name[:80]!r} is not the name of a node")
    if not 0.05 <= action.heartbeat_seconds <= 3600:
        raise refusals.bad_request("heartbeats must be 0.05 to 3600 seconds apart")
    if not (action.hardware or problem):
        raise refusals.bad_request("an observation needs hardware or a problem")
    if action.hardware and action.hardware.gpu_slices and draft.state.in_cluster:
        problem = _NO_GPUS
    if action.hardware and not problem:
        try:
            report = _validated(name, action.hardware)
        except refusals.Refused as error:
            # No agent reads replies, and its last good word may no longer be true.
            problem = f"the agent's observation is not valid: {error}"
    old = agent_status(draft.view(zones.key_of(name), NodeResourceTopology))
    known = old or AgentStatus()
    boot_id = report and report.node["status"].get("nodeInfo", {}).get("bootID")
    status = AgentStatus(
        action.heartbeat_seconds,
        problem=problem[:_MAX_PROBLEM],
        source=report.source if report else known.source,
        boot_id=boot_id if isinstance(boot_id, str) and boot_id else known.boot_id,
    )
    if not draft.state.in_cluster:
        classes = compute.device_classes()
        if report and report.slices[gpus.DRIVER]:
            classes.append(gpus.device_class())
        for document in classes:
            if not draft.get(key := Key("DeviceClass", "", document["metadata"]["name"])):
                draft.create(key, document)
    _publish(draft, name, old, status, report)


def set_silent(draft: Draft, name: str, *, silent: bool) -> None:
    """Record that a node's agent has fallen silent, or has been heard again."""
    old = agent_status(draft.view(zones.key_of(name), NodeResourceTopology))
    is_deleted = not draft.state.in_cluster and not draft.get(Key("Node", "", name))
    if old and old.silent != silent and not is_deleted:
        _publish(draft, name, old, structs.replace(old, silent=silent), None)


def _validated(node: str, hardware: Hardware) -> _Report:
    def checked(kind: str, raw: Raw, name: str) -> Admitted:
        document = msgspec.json.decode(raw)
        if not isinstance(document, dict):
            raise refusals.bad_request(f"its {kind} is not an object")
        admitted = admit(document, KINDS[kind], KINDS[kind].versions[0], "")
        if admitted.key.name != name:
            raise refusals.bad_request(f"its {kind} must be called {name}")
        return admitted

    slices: dict[str, list[Json]] = {}
    for driver, given in zip(_DRIVERS, (hardware.slices, hardware.gpu_slices), strict=True):
        slices[driver] = [
            checked("ResourceSlice", raw, compute.slice_name(node, index, driver)).document
            for index, raw in enumerate(given)
        ]
        for spec in (document["spec"] for document in slices[driver]):
            pool = spec["driver"], spec.get("nodeName"), spec["pool"]["name"]
            if (*pool, spec["pool"]["resourceSliceCount"]) != (driver, node, node, len(given)):
                raise refusals.bad_request(f"its slices must be the whole pool {driver}/{node}")
    topology = checked("NodeResourceTopology", hardware.topology, node).view
    assert isinstance(topology, NodeResourceTopology)
    topology = with_use(topology, ReportedUse(hardware.pods, fingerprinted=True))
    try:
        reported_use(topology)
    except ValueError as error:
        raise refusals.bad_request(f"of what a pod holds, {error}") from None
    _, document, view, _ = checked("Node", hardware.node, node)
    assert isinstance(view, Node)
    if (offer := view.status.qos_resources) != QosOffer():
        attributes = attributes_of(topology) | {qos.ATTRIBUTE: msgspec.json.encode(offer).decode()}
        topology = structs.replace(topology, attributes=as_attributes(attributes))
    if not isinstance(document.setdefault("status", {}).get("nodeInfo", {}), dict):
        raise refusals.bad_request("its nodeInfo is not an object")
    return _Report(hardware.source[:_MAX_PROBLEM], document, topology, slices)


def _publish(
    draft: Draft, name: str, old: AgentStatus | None, status: AgentStatus, report: _Report | None
) -> None:
    notices, owners = _notices(old, status), None
    if report and (caveat := options_of(report.topology).caveat):
        before = draft.view(zones.key_of(name), NodeResourceTopology)
        if not (before and options_of(before).caveat == caveat):
            notices.append(_Notice("UnpredictedPolicyOptions", caveat))
    if not draft.state.in_cluster:
        node = _put(draft, key := Key("Node", "", name), _node(draft, key, status, report), notices)
        owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
        owners = [owner | {"controller": True}]
        notices = []  # they have been recorded on the Node
    key = zones.key_of(name)
    topology = _stored(draft, key)
    if report:
        is_same_source = bool(old and old.source == report.source)
        zones.set_content(topology, _topology(draft, key, report.topology, is_same_source))
    metadata = topology["metadata"]
    metadata.setdefault("annotations", {})[AGENT_STATUS] = msgspec.json.encode(status).decode()
    if owners:
        metadata["ownerReferences"] = owners
    topology.setdefault("zones", [])
    _put(draft, key, topology, notices)
    is_tainted = not owners and _readiness(status).warning
    for driver in _DRIVERS:
        _slices(draft, name, driver, report, owners, is_tainted=is_tainted)


def _readiness(status: AgentStatus) -> _Notice:
    if status.silent:
        seconds = MISSED_HEARTBEATS * status.heartbeat_seconds
        return _Notice("AgentSilent", f"the node's agent has not been heard for {seconds:g} s")
    if status.problem:
        return _Notice("UnusableTopology", status.problem)
    return _Notice("AgentReady", "the node's agent is reporting its hardware", warning=False)


def _notices(old: AgentStatus | None, new: AgentStatus) -> list[_Notice]:
    notices = []
    if old and old.boot_id not in ("", new.boot_id):
        notices.append(_Notice("Rebooted", f"the node has rebooted; its boot id is {new.boot_id}"))
    readiness = _readiness(new)
    if readiness != _readiness(old or AgentStatus()):
        reason = "NodeNotReady" if readiness.warning else "NodeReady"
        notices.append(readiness._replace(reason=reason))
    return notices


def _node(draft: Draft, key: Key, agent: AgentStatus, report: _Report | None) -> Json:
    """Return the Node as it should be. Labels, taints and resources that others set stay."""
    document = _stored(draft, key)
    document.setdefault("spec", {})
    reason, text, is_unready = _readiness(agent)
    set_condition(document, draft.now, "Ready", str(not is_unready), reason=reason, message=text)
    if report is None:
        return document
    metadata, status, given = document["metadata"], document["status"], report.node["status"]
    metadata["labels"] = report.node["metadata"].get("labels", {}) | metadata.get("labels", {})
    before = draft.view(zones.key_of(key.name), NodeResourceTopology)
    zoned = {
        resource.name for zone in (before.zones if before else ()) for resource in zone.resources
    }
    for field in ("capacity", "allocatable"):
        stored = status.get("capacity", {}) | status.get(field, {})
        others = {n: v for n, v in stored.items() if not (n == CPU or is_memory(n) or n in zoned)}
        status[field] = others | given.get(field, {})
    status["nodeInfo"] = given.get("nodeInfo", {})
    offer = msgspec.convert(status.pop("qosResources", {}), QosOffer)
    offer = qos.without(offer, qos.agents_offer(before))
    if (offer := qos.overlaid(offer, qos.agents_offer(report.topology))) != QosOffer():
        status["qosResources"] = msgspec.json.decode(msgspec.json.encode(offer))
    return document


def _topology(
    draft: Draft, key: Key, given: NodeResourceTopology, is_same_source: bool
) -> NodeResourceTopology:
    """Return the reported topology, with a list of the PCI devices that have gone.

    A device that the tree never had is merely not located.
    """
    before = layout_of(draft.view(key, NodeResourceTopology) or given)
    known = before.unplugged.union(dict(before.devices) if is_same_source else ())
    gone = ",".join(sorted(known.difference(dict(layout_of(given).devices))))
    attributes = as_attributes(attributes_of(given) | {UNPLUGGED: gone})
    given = structs.replace(given, attributes=attributes)
    return draft.state.numa_accounts.of(key.name).describing(given).current()


def _slices(
    draft: Draft,
    node: str,
    driver: str,
    report: _Report | None,
    owners: list[Json] | None,
    *,
    is_tainted: bool,
) -> None:
    def key_of(index: int) -> Key:
        return Key("ResourceSlice", "", compute.slice_name(node, index, driver))

    stored: list[Json] = []
    while draft.get(key_of(len(stored))):
        stored.append(draft.document(key_of(len(stored)))["spec"])
    generation = max((spec["pool"].get("generation", 0) for spec in stored), default=0)
    taints = [t for spec in stored for d in spec.get("devices", ()) for t in d.get("taints", ())]
    taint = next(
        (each for each in taints if each["key"] == NOT_READY_TAINT),
        {"key": NOT_READY_TAINT, "effect": "NoSchedule", "timeAdded": draft.now},
    )

    def completed(spec: Json, generation: int) -> Json:
        devices = [
            {field: value for field, value in device.items() if field != "taints"}
            | ({"taints": [taint]} if is_tainted else {})
            for device in spec.get("devices", ())
        ]
        return spec | {"pool": spec["pool"] | {"generation": generation}, "devices": devices}

    wanted = [each["spec"] for each in report.slices[driver]] if report else stored
    if [completed(spec, generation) for spec in wanted] != stored:
        generation += 1
    for index, spec in enumerate(wanted):
        document = _stored(draft, key_of(index)) | {"spec": completed(spec, generation)}
        if owners:
            document["metadata"]["ownerReferences"] = owners
        _put(draft, key_of(index), document)
    for index in range(len(wanted), len(stored)):
        if entry := draft.get(key_of(index)):
            deletion.delete(draft, entry)


def _stored(draft: Draft, key: Key) -> Json:
    if draft.get(key):
        return draft.document(key)
    api_version = KINDS[key.kind].api_version()
    return {"apiVersion": api_version, "kind": key.kind, "metadata": {"name": key.name}}


def _put(draft: Draft, key: Key, document: Json, notices: Sequence[_Notice] = ()) -> Json:
    """Store the object, unless it is as it was and there is nothing to say of it."""
    if not draft.get(key):
        draft.create(key, document)
    elif (stored := draft.document(key)) != document:
        if stored.get("spec") != document.get("spec"):
            document["metadata"]["generation"] = stored["metadata"].get("generation", 0) + 1
        if not notices:
            draft.put(Updated, key, document)
    for reason, text, warning in notices:
        draft.put(Noticed, key, document, reason=reason, explanation=text, warning=warning)
    return document
