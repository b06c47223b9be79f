"""Roles with domains of their own, whose pods have rules about the pods of other roles."""

import json
import random
from collections import Counter
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from moorage_cli.main import main
from tests.support import gangs, objects

GPU, HOST = "nvidia.com/gpu", "kubernetes.io/hostname"


class Role(NamedTuple):
    gpus: int
    pods: int
    is_in_one_rack: bool
    follows: int | None = None  # another role, one of whose pods must be in each pod's rack
    is_apart: bool = False  # no two of its pods share a node


def replicated_job(at, role):
    affinity = {}
    if role.follows is not None:
        affinity |= gangs.near("rack", role=str(role.follows))["affinity"]
    if role.is_apart:
        affinity |= gangs.apart(HOST, role=str(at))["affinity"]
    notes = {"kueue.x-k8s.io/podset-required-topology": "rack"} if role.is_in_one_rack else {}
    spec = objects.pod("", requests={GPU: str(role.gpus)}, affinity=affinity)["spec"]
    spec["containers"][0]["resources"]["limits"] = {GPU: str(role.gpus)}
    pod = {"metadata": {"labels": {"role": str(at)}, "annotations": notes}, "spec": spec}
    return {"name": f"r{at}", "template": {"spec": {"parallelism": role.pods, "template": pod}}}


def planned(free, roles):
    """Return the nodes of each role, or the explanation. A node's first letter is its rack."""
    nodes = [objects.node(n, {"rack": n[0], HOST: n}, **{GPU: str(free[n])}) for n in free]
    spec = {"replicatedJobs": [replicated_job(*each) for each in enumerate(roles)]}
    job_set = gangs.foreign("jobset.x-k8s.io/v1alpha2", "JobSet", spec)
    text = json.dumps(objects.as_list(*nodes, job_set))
    done = CliRunner().invoke(main, ["plan", "-f", "-", "-o", "json"], text)
    pods = json.loads(done.stdout)["items"]
    if done.exit_code:
        return pods[0]["status"]["conditions"][0]["message"]
    return [
        [pod["spec"]["nodeName"] for pod in pods if pod["metadata"]["labels"]["role"] == str(at)]
        for at in range(len(roles))
    ]


def is_valid(free, roles, chosen):
    used, racks = Counter(), [{node[0] for node in nodes} for nodes in chosen]
    for role, nodes, own in zip(roles, chosen, racks, strict=True):
        used.update(list(nodes) * role.gpus)
        if (role.is_in_one_rack and len(own) > 1) or (
            role.is_apart and len(set(nodes)) < role.pods
        ):
            return False
        if role.follows is not None and not own <= racks[role.follows]:
            return False
    return all(used[node] <= free[node] for node in free)


def random_case(seed):
    rng = random.Random(seed)
    names = [f"{rack}{n}" for rack in "abc"[: rng.randint(2, 3)] for n in range(rng.randint(1, 2))]
    order = rng.sample(range(3), 3)  # each may follow one that comes before it here
    roles = []
    for at in range(3):
        follows = rng.choice([None, *order[: order.index(at)] * 2])
        sizes = rng.randint(1, 5), rng.randint(1, 2)
        roles.append(Role(*sizes, rng.random() < 0.5, follows, rng.random() < 0.25))
    return {name: rng.choice([2, 4, 6, 8, 8]) for name in names}, roles


@pytest.mark.parametrize("seed", range(120))
def test_a_gang_is_placed_just_if_brute_force_finds_room(seed):
    free, roles = random_case(seed)
    ways = product(*(combinations_with_replacement(free, role.pods) for role in roles))
    found = planned(free, roles)
    if any(is_valid(free, roles, chosen) for chosen in ways):
        assert isinstance(found, list), found
        assert is_valid(free, roles, found)
    else:
        assert isinstance(found, str)


def test_many_replicas_follow_a_leader_that_has_a_rack_to_itself():
    nodes = [
        objects.node(f"n{at}", {"rack": str(at // 8), "hall": str(at // 160)}, **{GPU: "8"})
        for at in range(320)
    ]
    jobs = [replicated_job(0, Role(1, 1, False)), replicated_job(1, Role(8, 8, False))]
    jobs[1]["replicas"] = 16
    jobs[1]["template"]["spec"]["template"]["spec"] |= gangs.near("hall", role="0")
    notes = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
    spec = {"replicatedJobs": jobs}
    job_set = gangs.foreign("jobset.x-k8s.io/v1alpha2", "JobSet", spec, annotations=notes)
    text = json.dumps(objects.as_list(*nodes, job_set))
    assert CliRunner().invoke(main, ["plan", "-f", "-"], text).exit_code == 0


def test_a_search_that_did_not_try_every_order_does_not_say_that_there_is_no_room():
    roles = [Role(4, 2, False), Role(5, 1, True, follows=0), Role(5, 1, True, follows=1)]
    assert planned({"a0": 8, "b0": 8, "c0": 8}, roles).startswith("Undecided")
