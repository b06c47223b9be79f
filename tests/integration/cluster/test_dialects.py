"""Gangs in other projects' spellings. Their CRDs are here, and their controllers are not."""

import json

import pytest

from tests.infra.processes import until
from tests.integration.cluster.waits import told, until_inventory_is_mirrored

COSCHEDULING = "scheduling.x-k8s.io/v1alpha1", "PodGroup"
VOLCANO = "scheduling.volcano.sh/v1beta1", "PodGroup"
KAI = "scheduling.run.ai/v2alpha2", "PodGroup"
JOB_SET = "jobset.x-k8s.io/v1alpha2", "JobSet"

# The labels and the annotations of a pod in the gang `g` of three.
MARKERS = {
    "coscheduling": ({"scheduling.x-k8s.io/pod-group": "g"}, {}),
    "jobset": ({"jobset.sigs.k8s.io/jobset-name": "g"}, {}),
    "kai": ({}, {"pod-group-name": "g"}),
    "kueue": (
        {"kueue.x-k8s.io/pod-group-name": "g"},
        {"kueue.x-k8s.io/pod-group-total-count": "3"},
    ),
    "lws": (
        {"leaderworkerset.sigs.k8s.io/group-key": "g"},
        {"leaderworkerset.sigs.k8s.io/size": "3"},
    ),
    "volcano": (
        {},
        {"scheduling.k8s.io/group-name": "g", "scheduling.volcano.sh/group-min-member": "3"},
    ),
}
# For the pods that do not say how large their gang is.
OBJECTS = {
    "coscheduling": (COSCHEDULING, {"minMember": 3}),
    "jobset": (JOB_SET, {"replicatedJobs": [{"name": "workers", "replicas": 3}]}),
    "kai": (KAI, {"minMember": 3}),
}


def definition(api_version, kind):
    group, version = api_version.split("/")
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{group}"},
        "spec": {"group": group, "names": names, "scope": "Namespaced", "versions": versions},
    }


def collection(site, api_version, kind):
    return f"/apis/{api_version}/namespaces/{site.name}/{kind.lower()}s"


@pytest.fixture(scope="module", autouse=True)
def definitions(cluster):
    """They come while the extender runs, which has to notice them."""
    items = [definition(*kind) for kind in (COSCHEDULING, VOLCANO, KAI, JOB_SET)]
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    cluster.plane.kubectl("apply", "-f", "-", stdin=text)


def declare(site, kind, spec):
    """Create the object `g`, as soon as kube-apiserver serves its kind, and return its path."""
    path = collection(site, *kind)
    body = {"apiVersion": kind[0], "kind": kind[1], "metadata": {"name": "g"}}
    until(lambda: site.kube.request("GET", path)[0] == 200, f"{path} to be served")
    site.kube.call("POST", path, body | {"spec": spec})
    return f"{path}/g"


def marked(site, name, labels, annotations, template="one", **fields):
    pod = site.manifest(name, template, **fields)
    pod["metadata"] |= {"labels": labels, "annotations": annotations}
    return pod


def test_each_projects_gang_is_bound_whole_or_not_at_all(cluster, kube, site):
    names = {project: [f"{project}-{index}" for index in range(3)] for project in MARKERS}
    for project in MARKERS:
        site.node(project, 2, labels={"for": project})
    until_inventory_is_mirrored(cluster, site.name)
    for project, markers in MARKERS.items():
        own = {"site": site.name, "for": project}
        kube.create(*(marked(site, name, *markers, nodeSelector=own) for name in names[project]))

    for project, ((api_version, kind), spec) in OBJECTS.items():
        for name in names[project]:
            site.refused(name, saying=f"There is no {kind} of {api_version.split('/')[0]}")
        declare(site, (api_version, kind), spec)
    everyone = [name for own in names.values() for name in own]
    for name in everyone:
        site.refused(name, saying="needs room for 3 pods")
    assert (site.nodes_of_pods(), site.held()) == ({}, [])

    for project in MARKERS:
        site.node(f"{project}-more", 1, labels={"for": project})
    for name in everyone:
        site.bound(name)
    cluster.wait_until_agreed()
    assert len(set(site.held())) == 18


def test_a_minimum_that_is_rewritten_holds_for_the_pods_that_wait(cluster, kube, site):
    site.node("n", 2)
    until_inventory_is_mirrored(cluster, site.name)
    path = declare(site, VOLCANO, {"minMember": 4})

    def set_minimum(pods):
        kube.call("PATCH", path, {"spec": {"minMember": pods}}, "application/merge-patch+json")

    names = "a", "b", "c"
    kube.create(*(marked(site, name, {}, {"scheduling.k8s.io/group-name": "g"}) for name in names))
    for name in names:
        site.refused(name, saying="needs 4 pods")
    set_minimum(3)
    for name in names:
        site.refused(name, saying="needs room for 3 pods")
    assert site.nodes_of_pods() == {}
    set_minimum(2)
    until(lambda: len(site.nodes_of_pods()) == 2, "two pods to be bound")


def test_a_member_that_another_scheduler_has_bound_counts(site):
    node = site.node("n", 2)
    site.kube.create(*(marked(site, name, *MARKERS["lws"]) for name in "ab"))
    site.refused("a", saying="needs 3 pods")
    theirs = {"schedulerName": "default-scheduler", "nodeName": node}
    site.kube.create(marked(site, "leader", *MARKERS["lws"], None, **theirs))
    assert site.bound("a") == site.bound("b") == node


def test_each_role_keeps_to_a_rack_and_the_gang_to_a_hall(cluster, kube, site):
    # Each hall has four GPUs, and only the east has two in each of two racks.
    racks = {"w1": (2, 1), "w2": (1,), "e1": (1, 1), "e2": (1, 1)}
    rack_of = {
        site.node(f"{rack}-{index}", gpus, labels={"hall": rack[0], "rack": rack}): rack
        for rack, nodes in racks.items()
        for index, gpus in enumerate(nodes)
    }
    until_inventory_is_mirrored(cluster, site.name)
    roles = "prefill", "decode"
    in_a_rack = {"minMember": 2, "topologyConstraint": {"requiredTopologyLevel": "rack"}}
    spec = {"minMember": 4, "topologyConstraint": {"requiredTopologyLevel": "hall"}}
    declare(site, KAI, spec | {"subGroups": [{"name": role} | in_a_rack for role in roles]})
    for index in range(2):
        for role in roles:
            labels = {"kai.scheduler/subgroup-name": role}
            kube.create(marked(site, f"{role}-{index}", labels, {"pod-group-name": "g"}))
    used = [sorted(rack_of[site.bound(f"{role}-{index}")] for index in range(2)) for role in roles]
    assert sorted(used) == [["e1", "e1"], ["e2", "e2"]]


def test_a_marker_that_is_not_honoured_is_named_on_its_pod(cluster, kube, site):
    site.node("n", 1)
    for name, template in ("with-a-claim", "one"), ("without", None):
        kube.create(marked(site, name, {}, {"gpu-fraction": "0.5"}, template))
        site.bound(name)
        assert "gpu-fraction" in told(site, name, "MarkerNotHonoured")
    cluster.verify()
