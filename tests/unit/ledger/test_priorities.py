"""Which priority a pod is given, and that it keeps it."""

import pytest

from moorage_objects.refusals import Refused
from tests.support import objects
from tests.support.core import Core
from tests.support.quotas import pod_group, priority_class

LOWER = "PreemptLowerPriority"


def standing(core, name="p", kind="Pod"):
    spec = core.get(kind, name)["spec"]
    return spec.get("priority"), spec.get("preemptionPolicy")


def member(group):
    return {"schedulingGroup": {"podGroupName": group}}


@pytest.fixture
def core():
    return Core(
        priority_class("usual", 5, globalDefault=True),
        priority_class("polite", 100, preemptionPolicy="Never"),
        pod_group("classed", priorityClassName="polite"),
        pod_group("numbered", priority=7),
        pod_group("plain"),
    )


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, (5, LOWER)),
        ({"preemptionPolicy": "Never"}, (5, "Never")),
        ({"priority": 0}, (0, None)),
        ({"priorityClassName": "polite"}, (100, "Never")),
        ({"priorityClassName": "polite", "priority": 100}, (100, "Never")),
        ({"priorityClassName": "system-node-critical"}, (2_000_001_000, LOWER)),
        (member("classed"), (100, "Never")),
        (member("classed") | {"priorityClassName": "usual"}, (5, LOWER)),
        (member("numbered"), (7, None)),
        (member("plain"), (5, LOWER)),
        (member("absent"), (5, LOWER)),
    ],
)
def test_a_pod_has_its_classs_priority_then_its_groups_then_the_default(core, spec, expected):
    core.create(objects.pod("p", **spec))
    assert standing(core) == expected


def test_a_pod_is_left_as_it_came_once_there_is_no_default(core):
    core.update(priority_class("usual", 5))
    core.create(pod := objects.pod("p"))
    assert core.get("Pod", "p")["spec"] == pod["spec"]
    core.update(priority_class("polite", 100, preemptionPolicy="Never", globalDefault=True))
    core.create(objects.pod("q"))
    core.delete("PriorityClass", "polite")
    core.create(objects.pod("r"))
    assert [standing(core, name)[0] for name in "pqr"] == [None, 100, None]


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (objects.pod("p", priorityClassName="x"), "no PriorityClass with name x was found"),
        (pod_group(priorityClassName="x"), "no PriorityClass with name x was found"),
        (objects.pod("p", priorityClassName="polite", priority=1), "polite gives 100"),
        (objects.pod("p", priorityClassName="polite", preemptionPolicy=LOWER), "gives Never"),
        (priority_class("second", 1, globalDefault=True), "usual is already marked as default"),
    ],
)
def test_what_the_api_forbids(core, manifest, words):
    with pytest.raises(Refused, match=words) as refused:
        core.create(manifest)
    assert refused.value.refusal.code == 403


def test_a_file_keeps_its_priorities_and_may_lack_their_classes(core):
    core.load(objects.pod("dumped", priorityClassName="polite", priority=3))
    core.load(objects.pod("unknown", priorityClassName="x"))
    assert standing(core, "dumped")[0] == 3
    assert standing(core, "unknown") == (None, None)


def test_the_first_manifest_can_be_written_again_after_its_class_has_gone(core):
    core.create(pod := objects.pod("p", priorityClassName="polite"))
    core.delete("PriorityClass", "polite")
    core.update(pod)
    core.update(pod_group("classed", priorityClassName="polite"))
    assert standing(core) == standing(core, "classed", "PodGroup") == (100, "Never")
    with pytest.raises(Refused, match="this changes priority"):
        core.update(objects.pod("p", priorityClassName="polite", priority=101))


def test_what_cannot_change(core):
    core.create(pod := objects.pod("p"))
    gang = {"labels": {"moorage.dev/gang": "g"}, "annotations": {"moorage.dev/gang-size": "1"}}
    for manifest, words in (
        (priority_class("usual", 6, globalDefault=True), "value: .*immutable"),
        (priority_class("polite", 100), "preemptionPolicy: .*immutable"),
        (pod_group("plain", priorityClassName="polite"), "spec: .*immutable"),
        (objects.pod("p", **member("plain")), "this changes schedulingGroup"),
        (pod | {"metadata": pod["metadata"] | gang}, "cannot join, leave or change a gang"),
    ):
        with pytest.raises(Refused, match=words):
            core.update(manifest)


def test_a_groups_status_comes_from_a_dump_and_from_no_later_write(core):
    made = [{"name": "gpu", "resourceClaimName": "made"}]
    group = pod_group(resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "t"}])
    core.load(objects.claim("made"))
    core.load(group | {"status": {"resourceClaimStatuses": made}})
    core.update(group | {"status": {}}, status=True)
    core.load(group)
    assert core.get("PodGroup", "group")["status"]["resourceClaimStatuses"] == made
