"""One table of cases, each with one right outcome in `plan`, standalone and in a cluster."""

import json

import pytest

from tests.infra.cell import Cell, scheduled
from tests.infra.cluster import path_of
from tests.infra.processes import until
from tests.support import ledgers, objects

WAITS, EVICTED = "waits", "evicted"
URGENT = {"priority": 1000}
SPREAD = {"annotations": {"moorage.dev/policy": "spread"}}


def gang(size, **more):
    notes = {"moorage.dev/gang-size": str(size)} | {
        f"moorage.dev/gang-{k}": v for k, v in more.items()
    }
    return {"labels": {"moorage.dev/gang": "g"}, "annotations": notes}


# Nodes have their GPUs, and their rack is the first letter of their name. Pods come one after
# another, each with its GPUs, any further fields, and its outcome.
CASES = {
    "the tightest node": ({"a": 8, "b": 2}, [(2, {}, "b"), (1, {}, "a")]),
    "too many for any node": ({"a": 2, "b": 2}, [(3, {}, WAITS), (2, {}, "a")]),
    "a pod's own policy": ({"a": 4, "b": 4}, [(1, SPREAD, "a"), (1, SPREAD, "b")]),
    "CPUs count too": ({"a": 2, "b": 8}, [(1, {"cpu": 6}, "a"), (1, {"cpu": 6}, "b")]),
    "an extended resource": ({"a": 1, "b": 2}, [(2, {"extended": True}, "b"), (2, {}, WAITS)]),
    "a gang, all or none": ({"a": 1, "b": 1}, [(1, gang(3), WAITS)] * 3 + [(1, {}, "a")]),
    "a gang in one rack": (
        {"a1": 2, "b1": 2, "b2": 2},
        [(2, gang(2, require="rack"), "b1"), (2, gang(2, require="rack"), "b2")],
    ),
    "the cheapest victim": (
        {"a": 1, "b": 2},
        [(1, {}, EVICTED), (2, {}, "b"), (1, URGENT, "a")],
    ),
    "eviction for CPUs": ({"a": 2}, [(1, {"cpu": 8}, EVICTED), (1, URGENT | {"cpu": 1}, "a")]),
    # Of two nodes that both fit, the preemptor would take whichever its victim leaves first.
    "a gang is evicted whole": (
        {"a": 2, "b": 1},
        [(2, gang(2), EVICTED), (1, gang(2), EVICTED), (2, URGENT, "a")],
    ),
    "equals evict nobody": ({"a": 1}, [(1, URGENT, "a"), (1, URGENT, WAITS)]),
}


def manifests(case, site):
    """Gives the inventory, and the pods. All names begin with the site's."""
    nodes, pods = CASES[case]
    driver, resource = f"{site}.example.com", f"{site}.example.com/gpu"
    selectors = [{"cel": {"expression": f'device.driver == "{driver}"'}}]
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1000}
    inventory = [
        objects.manifest("Namespace", site),
        objects.device_class(site, selectors=selectors, extendedResourceName=resource),
        urgent | {"metadata": {"name": site}},
    ]
    for name, gpus in nodes.items():
        labels = {"site": site, "rack": name[0]}
        inventory.append(objects.node(f"{site}-{name}", labels, cpu="8", pods="99"))
        inventory.append(objects.gpus(f"{site}-{name}", gpus))
        inventory[-1]["spec"]["driver"] = driver
    for count in (1, 2, 3):
        inventory.append(template := objects.template(f"gpus-{count}", count, site))
        template["spec"]["spec"]["devices"]["requests"][0]["exactly"]["deviceClassName"] = site
    made = []
    for index, (gpus, fields, _) in enumerate(pods):
        spec = {"schedulerName": "moorage", "nodeSelector": {"site": site}}
        spec |= {"priorityClassName": site} if "priority" in fields else {}
        template = None if "extended" in fields else f"gpus-{gpus}"
        pod = objects.pod(f"p{index}", template, namespace=site, **spec)
        limits = {resource: str(gpus)} if "extended" in fields else {}
        limits |= {"cpu": str(fields["cpu"])} if "cpu" in fields else {}
        pod["spec"]["containers"][0]["resources"] = {"limits": limits}
        pod["metadata"] |= {
            name: fields[name] for name in ("labels", "annotations") if name in fields
        }
        made.append(pod)
    return inventory, made


def outcomes(case, site, pods):
    nodes = {pod["metadata"]["name"]: pod["spec"].get("nodeName", WAITS) for pod in pods}
    names = (f"p{index}" for index in range(len(CASES[case][1])))
    return [nodes.get(name, EVICTED).removeprefix(f"{site}-") for name in names]


def expected(case):
    return [outcome for _, _, outcome in CASES[case][1]]


def site_of(case):
    return f"case{list(CASES).index(case)}"


@pytest.mark.parametrize("case", CASES)
def test_plan(case, tmp_path):
    inventory, pods = manifests(case, site := site_of(case))
    (file := tmp_path / "case.json").write_text(json.dumps(objects.as_list(*inventory, *pods)))
    status = int(WAITS in expected(case))
    items = json.loads(ledgers.moorage("plan", "-f", file, "-o", "json", status=status))["items"]
    assert outcomes(case, site, (each for each in items if each["kind"] == "Pod")) == expected(case)


@pytest.fixture(scope="module")
def standalone(tmp_path_factory):
    with Cell(tmp_path_factory.mktemp("standalone")) as cell:
        cell.up("--no-agent")
        yield cell


@pytest.mark.parametrize("case", CASES)
def test_standalone(case, standalone):
    inventory, pods = manifests(case, site := site_of(case))

    def is_settled():
        return all(map(scheduled, standalone.items(path_of("Pod", site))))

    for each in inventory + pods:
        assert standalone.http("POST", path_of(each["kind"], site), each).status == 201
        until(is_settled, "every pod's turn")
    until(
        lambda: outcomes(case, site, standalone.items(path_of("Pod", site))) == expected(case),
        "the outcomes",
    )


@pytest.mark.parametrize("case", CASES)
def test_in_a_cluster(case, cluster, kube):
    inventory, pods = manifests(case, site := site_of(case))
    kube.create(*inventory)
    mirrored = (
        each for each in inventory if each["kind"] in ("DeviceClass", "Node", "ResourceSlice")
    )
    for each in mirrored:
        until(
            lambda each=each: cluster.mirrored(each["kind"], each["metadata"]["name"]), "the mirror"
        )

    def settled():
        """The kubelet's part is played here."""
        found = kube.items("Pod", site)
        for pod in (each for each in found if "deletionTimestamp" in each["metadata"]):
            kube.delete("Pod", pod["metadata"]["name"], site)
        return found

    for index, pod in enumerate(pods):
        if "priorityClassName" in pod["spec"]:
            # A victim that is not bound yet would lose only its assignment, and wait.
            for earlier, outcome in enumerate(expected(case)[:index]):
                if outcome != WAITS:
                    kube.bound(f"p{earlier}", site)
        kube.create(pod)
        until(lambda: all(map(scheduled, settled())), "every pod's turn")
        cluster.wait_until_agreed()
    until(lambda: outcomes(case, site, settled()) == expected(case), "the outcomes")
    cluster.wait_until_agreed()
    assert outcomes(case, site, settled()) == expected(case)
    kube.delete("Pod", "", site)
