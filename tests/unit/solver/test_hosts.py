"""A pod that names a host is judged on that node alone, with the same outcome."""

import random

import pytest

from moorage_solver.fleet.domains import Domains
from moorage_solver.ranking.ranking import Ranking
from tests.support import objects
from tests.support.core import Core

HOST = "kubernetes.io/hostname"


def pin(host, by_affinity):
    if not by_affinity:
        return {"nodeSelector": {HOST: host}}
    term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [host]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return {"affinity": {"nodeAffinity": required}}


def story(seed):
    """Nodes come, go and are renamed, and pinned pods come and go. Gives all that each pod saw."""
    rng, core, seen = random.Random(seed), Core(objects.device_class(), objects.template()), []
    for step in range(80):
        name, host = f"node-{rng.randrange(4)}", f"host-{rng.randrange(5)}"
        pods = [each["metadata"]["name"] for each in core.all("Pod")]
        match rng.choice(["node", "pod", "pod", "gang", "end"]):
            case "node" if node := core.get("Node", name):
                node["metadata"]["labels"][HOST] = host
                core.update(node)
            case "node":
                core.create(objects.node(name, {HOST: host}))
                core.create(objects.gpus(name, 3))
            case "pod":
                more = pin(host, rng.random() < 0.5) | {"priority": rng.randrange(3)}
                core.create(objects.pod(f"p-{step}", "one-gpu", **more))
            case "gang":
                for index, each in enumerate([host, f"host-{rng.randrange(5)}"]):
                    more = pin(each, by_affinity=False)
                    core.create(
                        objects.member(f"g-{step}-{index}", f"g{step}", 2, "one-gpu", **more)
                    )
            case "end" if pods:
                core.delete("Pod", rng.choice(pods))
        seen.append({p["metadata"]["name"]: p["spec"].get("nodeName") for p in core.all("Pod")})
    return seen


@pytest.mark.parametrize("seed", range(8))
def test_pods_go_where_a_look_at_every_node_would_put_them(seed, monkeypatch):
    quick = story(seed)
    monkeypatch.setattr(Domains, "with_host", lambda _, demand: demand)
    assert quick == story(seed)
    assert any(any(nodes.values()) for nodes in quick)


@pytest.mark.parametrize("gpus", [1, 2], ids=["waits", "fits"])
def test_a_pinned_gang_has_no_other_nodes_ranked(gpus, monkeypatch):
    core = Core(objects.device_class(), objects.template("two", 2))
    for index in range(3):
        core.create(objects.gpus(f"node-{index}", gpus))
    monkeypatch.delattr(Ranking, "catch_up")
    for index in range(3):
        core.create(objects.member(f"p-{index}", "g", 3, "two", **pin(f"node-{index}", False)))
    assert core.node_of("p-2") == ("node-2" if gpus == 2 else None)


@pytest.mark.parametrize(("host", "others"), [("host-0", "2 nodes"), ("typo", "3 nodes")])
def test_the_other_nodes_are_still_accounted_for(host, others):
    core = Core(*(objects.node(f"node-{n}", {HOST: f"host-{n}"}, cpu="1") for n in range(3)))
    core.create(objects.pod("p", requests={"cpu": "2"}, **pin(host, by_affinity=False)))
    assert f"{others}: no label {HOST}={host}" in core.why("p")
    assert ("1 node: not enough cpu" in core.why("p")) == (host == "host-0")
