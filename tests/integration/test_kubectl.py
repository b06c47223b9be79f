"""The real kubectl against the real services."""

import json
import subprocess

import pytest
import yaml

from tests.infra.cell import Cell
from tests.infra.processes import until
from tests.infra.sql import query
from tests.support import objects
from tests.support.data import shared
from tests.support.quotas import GPUS, allowed, pod_group, quota

CLAIMS = "/apis/resource.k8s.io/v1/resourceclaims"


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    with Cell(tmp_path_factory.mktemp("kubectl")) as cell:
        cell.up("--no-agent")
        fleet = objects.device_class(), objects.node("node-1", cpu="8"), objects.gpus("node-1", 8)
        cell.kubectl("apply", "-f", "-", stdin=objects.as_list(*fleet, objects.template()))
        yield cell


@pytest.mark.parametrize("stores", ["kafka", "embedded"])
def test_the_example_drivers_workloads_fill_its_eight_gpus(stores, tmp_path, request):
    driver = shared("manifests/dra-example-driver")
    servers = map(request.getfixturevalue, ("kafka", "postgres")) if stores == "kafka" else ()
    with Cell(tmp_path, *servers) as cell:
        cell.apart() if stores == "kafka" else cell.up("--no-agent")
        files = [driver / "deviceclass.yaml", driver / "resourceslice.yaml"]
        files += sorted(driver.glob("workloads/basic-*.yaml"))
        applying = ["apply", *(word for file in files for word in ("-f", file))]
        cell.kubectl(*applying)
        cell.kubectl("wait", "pods", "--all", "-A", "--for=condition=PodScheduled")
        assert cell.kubectl("get", "pods", "-A").count("Placed") == 7
        assert [device for _, device in objects.held(cell.items(CLAIMS))] == [
            f"gpu-{i}" for i in range(8)
        ]

        seq = cell.get(CLAIMS)["metadata"]["resourceVersion"]
        namespace = "basic-resourceclaimtemplate"
        cell.kubectl(*applying)
        assert cell.get(CLAIMS)["metadata"]["resourceVersion"] == seq

        cell.kubectl(
            "create", "-f", "-", stdin=objects.pod("late", "single-gpu", namespace=namespace)
        )
        assert "gpu" in cell.wait_until_waiting("late", namespace)
        cell.kubectl("delete", "pod", "pod0", "-n", namespace)
        cell.wait_until_placed("late", namespace)
        assert len(set(objects.held(cell.items(CLAIMS)))) == 8

        if stores == "kafka":
            sql = "SELECT pod, device, released_at IS NULL FROM pod_devices WHERE namespace = $1"
            rows = {
                pod: rest for pod, *rest in query(cell.postgres, sql, namespace, cell=cell.name)
            }
            assert rows["pod0"] == [rows["late"][0], False]
            assert rows["late"][1] is True


def test_apply_after_an_edit_keeps_what_the_allocator_wrote(cell):
    pod = objects.pod("edited", "one-gpu", futureField={"kept": [1, 2]})
    pod["spec"]["containers"][0]["env"] = [{"name": "A", "value": "1"}]
    assert "futureField" in cell.kubectl("apply", "-f", "-", stdin=pod, check=False).stderr
    cell.wait_until_placed("edited")
    pod["spec"]["containers"][0]["image"] = "example:2"
    pod["metadata"]["labels"] = {"edited": "yes"}
    assert "configured" in cell.kubectl("apply", "-f", "-", stdin=pod)

    stored = json.loads(cell.kubectl("get", "pod", "edited", "-o", "json"))
    assert stored["spec"] == pod["spec"] | {"nodeName": "node-1"}
    assert stored["metadata"]["labels"] == {"edited": "yes"}


def test_an_immutable_field_is_refused_by_name(cell):
    cell.kubectl("apply", "-f", "-", stdin=objects.claim("fixed"))
    done = cell.kubectl("apply", "-f", "-", stdin=objects.claim("fixed", count=2), check=False)
    assert 'The ResourceClaim "fixed" is invalid: spec: ' in done.stderr


def test_a_misspelt_field_is_refused_with_the_right_spelling(cell):
    claim = objects.claim("misspelt", constraint=[])
    done = cell.kubectl("apply", "-f", "-", stdin=claim, check=False)
    assert 'unknown field "spec.devices.constraint"; did you mean "constraints"?' in done.stderr


def test_get_watch_shows_a_pod_being_placed(cell):
    command = cell.kubectl_command("get", "pods", "-w", "-l", "watched")
    cell.kubectl("create", "-f", "-", stdin=objects.pod("watched", claims=["not-yet"]))
    cell.kubectl("label", "pod", "watched", "watched=yes")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        try:
            assert watch.stdout.readline().split() == ["NAME", "STATUS", "NODE", "AGE"]
            assert watch.stdout.readline().split()[:2] == ["watched", "Waiting"]
            cell.kubectl("create", "-f", "-", stdin=objects.claim("not-yet"))
            assert watch.stdout.readline().split()[:3] == ["watched", "Placed", "node-1"]
        finally:
            watch.kill()


def test_describe_shows_why_a_pod_waits(cell):
    cell.kubectl("create", "-f", "-", stdin=objects.pod("described", "no-such-template"))
    cell.wait_until_waiting("described")
    described = cell.kubectl("describe", "pod", "described")
    assert "FailedScheduling" in described
    assert "There is no ResourceClaimTemplate default/no-such-template" in described
    assert "pod/described" in cell.kubectl("get", "events")
    assert "no-such-template" in cell.kubectl("events", "--for", "pod/described")


@pytest.mark.parametrize(
    ("what", "shown"),
    [
        ("node/node-1", "Allocated resources"),
        ("namespace/default", "Active"),
        ("resourceslices", "gpu-7"),
    ],
)
def test_describe_works_on_other_kinds(cell, what, shown):
    assert shown in cell.kubectl("describe", what)


def test_create_namespace_and_configmap_then_delete_them(cell, tmp_path):
    (tmp_path / "blob").write_bytes(b"\xff\x00")
    cell.kubectl("create", "namespace", "team")
    sources = "--from-literal=a=b", f"--from-file={tmp_path / 'blob'}"
    cell.kubectl("create", "configmap", "settings", "-n", "team", *sources)
    stored = cell.get("/api/v1/namespaces/team/configmaps/settings")
    assert (stored["data"], stored["binaryData"]) == ({"a": "b"}, {"blob": "/wA="})

    work = objects.template(namespace="team"), objects.pod("inside", "one-gpu", namespace="team")
    cell.kubectl("create", "-f", "-", stdin=objects.as_list(*work))
    cell.wait_until_placed("inside", "team")
    cell.kubectl("delete", "namespace", "team")
    assert cell.kubectl("get", "pods,configmaps,resourceclaims", "-n", "team", "-o", "name") == ""


def test_cordon_taint_and_drain(cell):
    cell.kubectl("create", "-f", "-", stdin=objects.node("spare", {"role": "spare"}))
    cell.kubectl("cordon", "spare")
    cell.kubectl("taint", "node", "spare", "repair=yes:NoSchedule")
    cell.kubectl("create", "-f", "-", stdin=objects.pod("picky", nodeSelector={"role": "spare"}))
    cell.wait_until_waiting("picky")
    cell.kubectl("uncordon", "spare")
    cell.kubectl("taint", "node", "spare", "repair-")
    assert cell.wait_until_placed("picky")["spec"]["nodeName"] == "spare"
    cell.kubectl("drain", "spare", "--force", "--dry-run=server")
    cell.wait_until_placed("picky")
    cell.kubectl("drain", "spare", "--force")
    assert cell.http("GET", "/api/v1/namespaces/default/pods/picky").status == 404


def test_dry_run_and_diff_change_nothing(cell):
    before = cell.get(CLAIMS)["metadata"]["resourceVersion"]
    shown = cell.kubectl(
        "create", "-f", "-", "--dry-run=server", "-o", "yaml", stdin=objects.claim("dry")
    )
    request = yaml.safe_load(shown)["spec"]["devices"]["requests"][0]
    assert request["exactly"]["allocationMode"] == "ExactCount"
    diff = cell.kubectl("diff", "-f", "-", stdin=objects.gpus("node-1", 9), check=False)
    assert "+    name: gpu-8" in diff.stdout
    assert cell.get(CLAIMS)["metadata"]["resourceVersion"] == before


def test_explain_reads_the_openapi_document(cell):
    assert "deviceClassName" in cell.kubectl(
        "explain", "resourceclaim.spec.devices.requests.exactly"
    )


def test_server_side_apply_is_refused_by_name(cell):
    done = cell.kubectl(
        "apply", "--server-side", "-f", "-", stdin=objects.claim("ssa"), check=False
    )
    assert done.returncode == 1
    assert "server-side apply" in done.stderr.lower()


def test_the_official_python_client(cell):
    from kubernetes import client, config, watch

    with config.new_client_from_config(str(cell.kubeconfig)) as connection:
        core, resource = client.CoreV1Api(connection), client.ResourceV1Api(connection)
        assert client.VersionApi(connection).get_code().minor == "34"
        core.create_namespace({"metadata": {"name": "python"}})
        resource.create_namespaced_resource_claim("python", objects.claim("c", namespace="python"))
        core.create_namespaced_pod("python", objects.pod("p", claims=["c"], namespace="python"))
        events = watch.Watch().stream(core.list_namespaced_pod, "python")
        pod = next(event["object"] for event in events if event["object"].spec.node_name)
        events.close()

        claim = resource.read_namespaced_resource_claim("c", "python")
        assert claim.status.reserved_for[0].uid == pod.metadata.uid
        pod.metadata.labels = {"a": "b"}
        assert core.replace_namespaced_pod("p", "python", pod).metadata.labels == {"a": "b"}
        with pytest.raises(client.ApiException) as stale:
            core.replace_namespaced_pod("p", "python", pod)
        assert stale.value.status == 409
        assert [e.reason for e in core.list_namespaced_event("python").items] == ["Scheduled"]
        assert len(resource.list_resource_slice().items[0].spec.devices) == 8
        assert core.list_node().items[0].status.capacity == {"cpu": "8"}

        core.patch_namespaced_pod_status("p", "python", {"status": {"phase": "Succeeded"}})
        until(
            lambda: not resource.read_namespaced_resource_claim("c", "python").status.allocation,
            "release",
        )
        assert core.delete_namespaced_pod("p", "python").metadata.name == "p"
        assert resource.delete_namespaced_resource_claim("c", "python").metadata.name == "c"


def test_a_quota_is_made_edited_and_shown(cell):
    def kubectl(*words, **options):
        return cell.kubectl("-n", "limited", *words, **options)

    cell.kubectl("create", "namespace", "limited")
    made = kubectl("create", "quota", "team", f"--hard={GPUS}=1,pods=5", check=False)
    assert "not enforced: pods" in made.stderr
    pods = (objects.pod(name, "one-gpu", namespace="limited") for name in "pq")
    kubectl(
        "create", "-f", "-", stdin=objects.as_list(objects.template(namespace="limited"), *pods)
    )
    assert "ResourceQuota team" in cell.wait_until_waiting("q", "limited")
    assert kubectl("describe", "quota", "team").split()[-3:] == [GPUS, "1", "1"]

    for gpus, classes in ((1, {"gold": 1}), (2, {"gold": 2, "bronze": 0})):
        limits = {"container": [allowed("rdt", **classes)]}
        kubectl("apply", "-f", "-", stdin=quota("team", "limited", gpus, qosResources=limits))
    until(lambda: "gpu: 2/2" in kubectl("get", "quota"), "the second pod to be counted")
    assert "rdt=gold: 0/2, rdt=bronze: 0/unlimited" in kubectl("get", "quota")
    lines = [line.split() for line in cell.moorage("status").stdout.splitlines()]
    assert ["limited", "team", "devices", "gpu", "devices", "2", "2"] in lines
    shown = json.loads(cell.moorage("status", "-o", "json").stdout)["quotas"]
    assert [(each["class"], each["used"], each["limit"]) for each in shown] == [
        ("gpu", 2, 2),
        ("gold", 0, 2),
        ("bronze", 0, None),
    ]
    cell.kubectl("delete", "namespace", "limited")


def test_priority_classes_and_pod_groups(cell):
    flags = "--value=-5", "--preemption-policy=Never", "--description=Can wait"
    cell.kubectl("create", "priorityclass", "low", *flags)
    assert cell.kubectl("get", "pc", "--no-headers").split()[:3] == ["low", "-5", "false"]
    assert "Can wait" in cell.kubectl("describe", "pc", "low")
    group = pod_group(version="v1beta1", priorityClassName="low", disruptionMode={"all": {}})
    pod = objects.pod("member", schedulingGroup={"podGroupName": "group"})
    for labels in ({}, {"again": "true"}):
        group["metadata"]["labels"] = pod["metadata"]["labels"] = labels
        cell.kubectl("apply", "-f", "-", stdin=objects.as_list(group, pod))
    spec = cell.wait_until_placed("member")["spec"]
    assert (spec["priority"], spec["preemptionPolicy"]) == (-5, "Never")
    row = ["group", "Gang", "of", "1", "Placed"]
    until(lambda: cell.kubectl("get", "podgroups", "--no-headers").split()[:5] == row, "its status")
    assert "Min Count:  1" in cell.kubectl("describe", "podgroup", "group")
    cell.kubectl("delete", "pod/member", "podgroup/group", "pc/low")
