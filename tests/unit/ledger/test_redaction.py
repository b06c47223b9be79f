"""A redacted export has none of the text that users wrote, and is as good for every question."""

import base64
import copy
import json
from pathlib import Path

import msgspec
import pytest
import zstandard
from msgspec import Raw, structs

from moorage_ledger.replay.redaction import Redactor
from moorage_schemas.commands import Bind, Create, Load, Update
from moorage_schemas.meta import Key
from moorage_schemas.resource import Allocation
from tests.support import agents, gangs, ledgers, objects, scenarios
from tests.support.core import Core
from tests.support.ledgers import moorage
from tests.support.mirrored import Led, Mirrored
from tests.support.sysfs import Sysfs
from tests.unit.console.test_console_views import reading

MARK = "marker"
FREE = {MARK: MARK, "nested": [{"list": [MARK], "pin": 271828182}], "empty": {}}
CONFIG = [{"opaque": {"driver": objects.DRIVER, "parameters": FREE}}]


def marked(manifest, text=MARK):
    """Return the manifest with text in all of its metadata."""
    manifest = copy.deepcopy(manifest)
    meta = manifest["metadata"]
    notes = {text: text, f"moorage.dev/{text}": text, f"resource.kubernetes.io/{text}": text}
    meta["annotations"] = meta.get("annotations", {}) | notes
    if manifest["kind"] != "Node":
        meta["labels"] = meta.get("labels", {}) | {text: text}
    meta |= {"managedFields": [{"manager": text}], "selfLink": text}
    return manifest


def said(name, status="True", **more):
    return {"type": name, "status": status, "message": MARK, MARK: MARK, **more}


def full_pod(name, template=None, **spec):
    term = {"topologyKey": "rack", "labelSelector": {"matchLabels": {MARK: MARK}}}
    preferred = "preferredDuringSchedulingIgnoredDuringExecution"
    pod = objects.pod(
        name,
        template,
        volumes=[{"name": MARK, "secret": {"secretName": MARK}, "persistentVolumeClaim": FREE}],
        affinity={"podAffinity": {preferred: [{"weight": 1, "podAffinityTerm": term}]}},
        topologySpreadConstraints=[term | {"whenUnsatisfiable": "ScheduleAnyway"}],
        ephemeralContainers=[{"name": MARK, "command": [MARK]}],
        imagePullSecrets=[{"name": MARK}],
        securityContext={"seLinuxOptions": {"user": MARK}},
        serviceAccountName=MARK,
        runtimeClassName=MARK,
        hostname=MARK,
        **spec,
    )
    pod["spec"]["containers"][0] |= {
        "image": MARK,
        "command": [MARK],
        "args": [MARK],
        "env": [{"name": MARK, "value": MARK}],
        "workingDir": MARK,
        "ports": [{"containerPort": 80, "name": MARK}],
        "livenessProbe": {"httpGet": {"path": MARK, "httpHeaders": [{"value": MARK}]}},
        MARK: MARK,
    }
    pod["spec"]["initContainers"] = [pod["spec"]["containers"][0] | {"name": "first"}]
    return marked(pod)


def of_other_kinds():
    def made(group, kind, name, **fields):
        return objects.manifest(kind, name) | {"apiVersion": group} | fields

    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    definition = {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [version | {"schema": {"openAPIV3Schema": {"description": MARK}}}],
    }
    event = dict.fromkeys(("reason", "action", "message", "reportingComponent", "type"), MARK)
    event |= {"involvedObject": {"kind": "Pod", "name": "a", "namespace": "default"}}
    event["involvedObject"]["fieldPath"] = MARK
    event |= {"source": {"component": MARK, "host": MARK}, "reportingInstance": MARK}
    scopes = {"matchExpressions": [{"scopeName": "PriorityClass", "values": [MARK]}]}
    binary = {f"{MARK}.bin": base64.b64encode(MARK.encode()).decode()}
    template = objects.template()
    template["spec"] = {
        "metadata": {"labels": {MARK: MARK}, "annotations": {MARK: MARK}},
        "spec": objects.claim_spec(config=CONFIG),
    }
    node = objects.node("node-1", {"rack": "a"}, {"providerID": MARK}, cpu="8")
    node["status"] |= {
        "conditions": [said("Ready", reason=MARK)],
        "addresses": [{"address": MARK}],
        "nodeInfo": {"machineID": MARK},
    }
    return [
        objects.manifest("Namespace", "team"),
        objects.device_class(config=CONFIG),
        objects.gpus("node-1", 3),
        objects.claim("shared", config=CONFIG),
        objects.pod_group("group", podGroupTemplateRef={"workload": {"workloadName": MARK}}),
        node,
        template,
        made("v1", "ConfigMap", "map", data={MARK: MARK}, binaryData=binary, immutable=True),
        made("v1", "Event", "event", series={"note": MARK}, **event),
        made("v1", "ResourceQuota", "quota", spec={"scopeSelector": scopes}),
        made("scheduling.k8s.io/v1", "PriorityClass", "high", value=9, description=MARK),
        made(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            "widgets.example.com",
            spec=definition,
        ),
    ]


def write_widgets(core):
    def submit(verb, name, status=None, **fields):
        key = Key("Widget.example.com", "default", name)
        widget = objects.manifest("Widget", name, "default") | {"apiVersion": "example.com/v1"}
        body = Raw(msgspec.json.encode(marked(widget | fields | {"status": status or {}})))
        core.submit(Update(key, body, status=True) if status else verb(key, body))

    submit(Create, "a", spec={"template": full_pod("inner")}, **FREE)
    submit(Update, "a", spec=[MARK, 1])
    submit(Update, "a", status=FREE | {"conditions": [said("PodScheduled")]})
    submit(Load, "b", spec=MARK)


def standalone(folder):
    core = Core(*map(marked, of_other_kinds()))
    write_widgets(core)
    for each in of_other_kinds():
        core.update(marked(core.get(each["kind"], each["metadata"]["name"]), f"{MARK}-2"))
    core.create(full_pod("a", "one-gpu", claims=["shared"]))
    dumped = full_pod("dumped", nodeName="node-1")
    dumped["status"] = {"phase": "Running", "conditions": [said("PodScheduled")], "podIP": MARK}
    core.load(dumped)
    for name in "b", "waits":
        core.create(full_pod(name, "one-gpu"))

    # A typed client adds empty fields, which is no change to a pod's spec.
    pod = core.get("Pod", "a")
    pod["spec"]["securityContext"]["sysctls"] = []
    pod["spec"]["containers"][0]["image"] = f"{MARK}-2"
    pod["spec"]["containers"][0]["env"][0]["valueFrom"] = {}
    core.update(pod)
    pod = core.get("Pod", "a")
    pod["status"]["conditions"] += [
        said("DisruptionTarget", "False"),
        said("Own", MARK, reason=MARK),
    ]
    pod["status"] |= {"message": MARK, "containerStatuses": [{"name": "main", "state": FREE}]}
    core.update(pod, status=True)
    claim = core.get("ResourceClaim", "shared")
    (result,) = claim["status"]["allocation"]["devices"]["results"]
    network = {"interfaceName": MARK, "ips": [MARK], "hardwareAddress": MARK}
    entry = {name: result[name] for name in ("driver", "pool", "device")}
    entry |= {"data": FREE, "networkData": network, "conditions": [said("Ready", reason=MARK)]}
    claim["status"]["devices"] = [entry]
    core.update(claim, status=True)

    managed = objects.manifest("ResourceClaim", "managed", "default", {"resourceClassName": "c"})
    core.create(marked(managed | {"apiVersion": "resource.k8s.io/v1alpha1"}))
    status = {"driverName": objects.DRIVER, "allocation": {"resourceHandle": MARK}}
    managed = core.get("ResourceClaim", "managed") | {"apiVersion": "resource.k8s.io/v1alpha1"}
    managed["spec"].pop("devices", None)
    core.update(managed | {"status": status}, status=True)

    core.create(full_pod("urgent", "one-gpu", priorityClassName="high"))
    core.delete("ConfigMap", "map")
    core.delete("Pod", "a")
    core.wait(2 * 3600)
    return core.records


def in_cluster(folder):
    core = Led({"a": "r"}, gpus=2)
    core.mirror(marked(objects.device_class(config=CONFIG)))
    core.mirror(marked(objects.claim("c", config=CONFIG)))
    core.mirror(full_pod("p", claims=["c"], schedulerName="moorage"))
    assert core.node_of("p") == "a"
    core.confirm("p")
    core.vanish("p")
    return core.records


def bound_by_the_extender(folder):
    core = Mirrored({"a": "r"})
    core.mirror(objects.claim("c", config=CONFIG))
    core.mirror(objects.pod("p", claims=["c"], schedulerName="moorage"))
    result = {"request": "gpu", "driver": objects.DRIVER, "pool": "a", "device": "gpu-0"}
    given = {"devices": {"results": [result], "config": [CONFIG[0] | {"source": "FromClaim"}]}}
    core.submit(Bind(core.key("Pod", "p"), "Pod-p", "a", {"c": msgspec.convert(given, Allocation)}))
    return core.records


def observed(folder):
    host = Sysfs(folder / "machine")
    host.add_nvidia("0000:3b:00.0")
    core, action = Core(), agents.observation(host, offers_gpus=True)
    [gpus] = action.hardware.gpu_slices
    gpus = marked(msgspec.json.decode(gpus) | {"kind": "ResourceSlice"})
    node = marked(msgspec.json.decode(action.hardware.node) | {"kind": "Node"})
    node["status"]["nodeInfo"] |= {"osImage": MARK, "bootID": "boot"}
    node, gpus = (Raw(msgspec.json.encode(manifest)) for manifest in (node, gpus))
    hardware = structs.replace(action.hardware, node=node, gpu_slices=(gpus,))
    core.submit(structs.replace(action, hardware=hardware))
    config = [{"opaque": {"driver": "compute.moorage.dev", "parameters": FREE}}]
    assert agents.submit(core, "p", agents.ask(cpu=1), devices={"config": config})
    return core.records


def exported(folder, records, *flags):
    """Return a plain and a redacted export, made by the commands that a user would run."""
    whole = ledgers.write(folder / "whole", records)
    moorage("import", "--data", folder / "data", "--file", whole)
    for name, more in ("plain", ()), ("redacted", ("--redact",)):
        moorage("export", "--data", folder / "data", "--file", folder / name, *flags, *more)
    return folder / "plain", folder / "redacted"


@pytest.mark.parametrize("from_snapshot", [False, True], ids=["whole", "from-a-snapshot"])
@pytest.mark.parametrize("story", [standalone, in_cluster, bound_by_the_extender, observed])
def test_no_text_is_left_and_every_answer_is_the_same(story, from_snapshot, tmp_path):
    records = story(tmp_path)
    since = ["--since", records[3 * len(records) // 4].last_seq] * from_snapshot
    plain, redacted = exported(tmp_path, records, *since)
    assert MARK.encode() in zstandard.open(plain).read()
    text = zstandard.open(redacted).read()
    for secret in MARK.encode(), base64.b64encode(MARK.encode()), b"271828182":
        assert secret not in text, text[max(0, text.find(secret) - 300) :][:400]
    for flags in [], ["--verify"], ["--policy", "spread"]:
        assert moorage("replay", "--file", redacted, *flags) == moorage(
            "replay", "--file", plain, *flags
        )


def test_a_leader_leaves_room_for_its_followers_in_a_redacted_ledger_too(tmp_path):
    prefix = "jobset.sigs.k8s.io/"
    jobs = [{"name": "w", "replicas": 1, "template": {"spec": {"parallelism": 2}}}]
    job_set = gangs.foreign("jobset.x-k8s.io/v1alpha2", "JobSet", {"replicatedJobs": jobs})
    job_set["metadata"]["annotations"] = {f"alpha.{prefix}exclusive-topology": "rack"}
    labels = {f"{prefix}jobset-name": "g", f"{prefix}replicatedjob-name": "w"}
    leader = gangs.pod("p", 1, labels | {"batch.kubernetes.io/job-completion-index": "0"})
    core = Core(*gangs.racks("abb"), job_set, leader)
    assert core.node_of("p").startswith("b")
    _, redacted = exported(tmp_path, core.records)
    assert moorage("replay", "--file", redacted, "--verify").endswith("come out as recorded.\n")


def test_the_allocators_explanations_stay(tmp_path):
    _, redacted = exported(tmp_path, records := standalone(tmp_path))
    evicting = next(each for each in records if b"Evicted" in msgspec.json.encode(each))
    at = "--at", evicting.events[0].seq - 1
    items = json.loads(moorage("replay", "--file", redacted, *at, "-o", "json"))["items"]
    messages = {
        each["metadata"]["name"]: each["status"]["conditions"][0]["message"]
        for each in items
        if each["kind"] == "Pod" and "conditions" in each["status"]
    }
    assert "node-1" in messages["a"]
    assert "too few gpu devices are free" in messages["waits"]
    assert messages["dumped"].startswith("redacted-")


@pytest.mark.anyio
async def test_the_console_shows_the_same_fleet(tmp_path):
    records, views = scenarios.day(tmp_path / "machine", nodes=3, jobs=30).records, []
    redactor = Redactor(b"key")
    for each in records, [redactor.redacted(msgspec.json.encode(r)) for r in records]:
        async with reading(ledgers.write(tmp_path / "ledger", each)) as get:
            at = records[len(records) // 2].last_seq
            view = await get(at=at, node="gpu-01")
            views.append({name: part for name, part in view.items() if name != "revision"})
    assert views[0] == views[1]


@pytest.mark.parametrize("mode", ["standalone", "in-cluster"])
def test_a_ledger_of_the_first_release_verifies_when_it_is_redacted(mode, tmp_path):
    file = Path(__file__).parents[2] / f"released/e57a0e7/{mode}.ledger"
    moorage("import", "--data", tmp_path / "data", "--file", file)
    moorage("export", "--data", tmp_path / "data", "--file", tmp_path / "redacted", "--redact")
    verified = moorage("replay", "--file", tmp_path / "redacted", "--verify")
    assert verified.endswith("come out as recorded.\n")
