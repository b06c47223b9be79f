"""Gangs in other projects' terms and disruption budgets, on a standalone cell with real kubectl."""

import json

import pytest

from tests.infra.cell import Cell, scheduled
from tests.infra.processes import until
from tests.support import objects

# Each project's API version of PodGroup, and how a pod names its group.
DIALECTS = {
    "volcano": ("scheduling.volcano.sh/v1beta1", "annotations", "scheduling.k8s.io/group-name"),
    "coscheduling": ("scheduling.x-k8s.io/v1alpha1", "labels", "scheduling.x-k8s.io/pod-group"),
}


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    with Cell(tmp_path_factory.mktemp("gangs")) as cell:
        cell.up("--no-agent")
        yield cell


def apply(cell, *manifests):
    return cell.kubectl("apply", "-f", "-", stdin=objects.as_list(*manifests))


def node(name, pool):
    """A node with room for one `pod` of its pool."""
    return objects.node(name, {"pool": pool}, cpu="1")


def pod(name, pool, **spec):
    return objects.pod(name, requests={"cpu": "1"}, nodeSelector={"pool": pool}, **spec)


def listed(cell, resource):
    return cell.kubectl("get", resource, "--output=name").split()


def conditions(cell, prefix):
    pods = cell.items("/api/v1/namespaces/default/pods")
    return [scheduled(each) for each in pods if each["metadata"]["name"].startswith(prefix)]


def until_all_say(cell, prefix, saying):
    def all_say():
        return all(saying in each.get("message", "") for each in conditions(cell, prefix))

    until(all_say, f"the pods {prefix}* to say {saying!r}")


def until_placed(cell, prefix, count):
    def is_placed():
        return sum(each.get("status") == "True" for each in conditions(cell, prefix)) == count

    until(is_placed, f"{count} of the pods {prefix}* to be placed")


@pytest.mark.parametrize("name", DIALECTS)
def test_another_projects_pod_group_steers_its_pods_without_a_crd(cell, name):
    api_version, field, marker = DIALECTS[name]
    resource = f"podgroups.{api_version.partition('/')[0]}"

    def group(minimum):
        spec = {"minMember": minimum}
        return objects.manifest("PodGroup", name, spec=spec) | {"apiVersion": api_version}

    pods = [pod(f"{name}-{index}", name) for index in range(3)]
    for member in pods:
        member["metadata"][field] = {marker: name}
    apply(cell, node(f"{name}-a", name), node(f"{name}-b", name), group(3), *pods)
    until_all_say(cell, name, "needs room for 3 pods")

    assert "configured" in apply(cell, group(2))
    until_placed(cell, name, 2)

    stored = json.loads(cell.kubectl("get", resource, name, "--output=json"))
    assert (stored["apiVersion"], stored["spec"]) == (api_version, {"minMember": 2})
    cell.kubectl("delete", resource, name)
    assert listed(cell, resource) == []


def test_podgroups_without_a_group_are_those_of_kubernetes(cell):
    own = objects.pod_group("same-name", 2)
    others = [
        objects.manifest("PodGroup", "same-name", spec={"minMember": 1}) | {"apiVersion": version}
        for version, _, _ in DIALECTS.values()
    ]
    apply(cell, own, *others)
    assert listed(cell, "podgroups") == ["podgroup.scheduling.k8s.io/same-name"]
    cell.kubectl("delete", "-f", "-", stdin=objects.as_list(own, *others))


def test_a_composite_pod_group_makes_one_gang_of_its_groups(cell):
    spec = {"schedulingPolicy": {"gang": {"minGroupCount": 2}}}
    composite = objects.manifest("CompositePodGroup", "serve", spec=spec)
    composite["apiVersion"] = "scheduling.k8s.io/v1alpha3"
    roles = "serve-prefill", "serve-decode"
    groups = [
        objects.pod_group(role, 1, parentCompositePodGroupName="serve")
        | {"apiVersion": "scheduling.k8s.io/v1beta1"}
        for role in roles
    ]
    pods = [pod(role, "serve", schedulingGroup={"podGroupName": role}) for role in roles]
    apply(cell, node("serve-a", "serve"), composite, *groups, *pods)
    assert listed(cell, "compositepodgroups") == ["compositepodgroup.scheduling.k8s.io/serve"]
    until_all_say(cell, "serve-", "needs room for 2 pods")

    apply(cell, node("serve-b", "serve"))
    until_placed(cell, "serve-", 2)

    cell.kubectl("delete", "-f", "-", stdin=objects.as_list(*pods, *groups, composite))
    assert listed(cell, "compositepodgroups") == []


def test_a_node_can_be_drained_of_a_pod_that_has_a_disruption_budget(cell):
    def budget(most):
        spec = {"maxUnavailable": most, "selector": {"matchLabels": {"app": "web"}}}
        manifest = objects.manifest("PodDisruptionBudget", "web", spec=spec)
        return manifest | {"apiVersion": "policy/v1"}

    web = pod("web", "web")
    web["metadata"]["labels"] = {"app": "web"}
    apply(cell, node("web", "web"), budget(0), web)
    cell.wait_until_placed("web")
    assert "configured" in apply(cell, budget("100%"))
    assert listed(cell, "pdb") == ["poddisruptionbudget.policy/web"]

    assert "pod/web evicted" in cell.kubectl("drain", "web", "--force", "--timeout=60s")
    assert cell.http("GET", "/api/v1/namespaces/default/pods/web").status == 404

    cell.kubectl("delete", "poddisruptionbudget", "web")
    assert listed(cell, "poddisruptionbudgets") == []
