"""`plan --allow-moves` on small fleets, against a search of every way to move their pods."""

import json
import random
from collections import Counter
from itertools import combinations, product
from typing import NamedTuple

import pytest

from tests.support import dumps, objects

GPU = "nvidia.com/gpu"


class Running(NamedTuple):
    name: str
    node: str
    gpus: int
    has_controller: bool
    is_in_gang: bool
    is_guarded: bool  # by the budget


def asking(pod, gpus):
    pod["spec"]["containers"][0]["resources"] = {"limits": {GPU: str(gpus)}}
    return pod


def manifest_of(each, gang_size):
    if each.is_in_gang:
        pod = objects.member(each.name, "gang", gang_size, nodeName=each.node)
    else:
        pod = objects.pod(each.name, nodeName=each.node)
    if each.is_guarded:
        pod["metadata"].setdefault("labels", {})["guarded"] = "yes"
    if each.has_controller:
        dumps.controlled(pod)
    ready = [{"type": "Ready", "status": "True"}]
    return asking(pod, each.gpus) | {"status": {"phase": "Running", "conditions": ready}}


def random_case(seed):
    chance, running = random.Random(seed), []
    nodes = [f"n{number}" for number in range(chance.randint(3, 4))]
    for node in nodes:
        left = chance.randint(3, 7)
        for _ in range(2):
            if gpus := min(left, chance.randint(1, 5)):
                traits = (chance.random() < odds for odds in (0.9, 0.25, 0.3))
                running.append(Running(f"p{len(running)}", node, gpus, *traits))
                left -= gpus
    return nodes, running, chance.randint(5, 8), chance.randint(0, 1)


def may_move(running, moved, allowed):
    gang = {each for each in running if each.is_in_gang}
    return (
        all(each.has_controller for each in moved)
        and (gang <= set(moved) or gang.isdisjoint(moved))
        and sum(each.is_guarded for each in moved) <= allowed
    )


def has_room(nodes, running, places, wanted):
    used = Counter()
    for each in running:
        used[places.get(each, each.node)] += each.gpus
    return max(used.values()) <= 8 and any(used[node] + wanted <= 8 for node in nodes)


def fewest_devices(nodes, running, wanted, allowed):
    sets = (each for size in range(len(running) + 1) for each in combinations(running, size))
    for moved in sorted(sets, key=lambda own: sum(each.gpus for each in own)):
        if may_move(running, moved, allowed):
            for places in product(nodes, repeat=len(moved)):
                if has_room(nodes, running, dict(zip(moved, places, strict=True)), wanted):
                    return sum(each.gpus for each in moved)
    return None


@pytest.mark.parametrize("seed", range(60))
def test_the_fewest_devices_restart_and_every_rule_holds(seed, tmp_path):
    nodes, running, wanted, allowed = random_case(seed)
    least = sum(each.is_guarded for each in running) - allowed
    spec = {"selector": {"matchLabels": {"guarded": "yes"}}, "minAvailable": max(0, least)}
    fleet = [
        *(objects.node(name, **{GPU: "8"}) for name in nodes),
        *(manifest_of(each, sum(pod.is_in_gang for pod in running)) for each in running),
        objects.manifest("PodDisruptionBudget", "budget", spec=spec) | {"apiVersion": "policy/v1"},
    ]
    words = "--on", dumps.write(tmp_path / "fleet.json", *fleet), "-f", "-", "--allow-moves"
    done = dumps.run("plan", *words, "-o", "verdict", stdin=[asking(objects.pod("new"), wanted)])
    by_path = {f"default/{each.name}": each for each in running}
    places = {by_path[each["pod"]]: each["to"] for each in json.loads(done.stdout)["moves"]}

    if (fewest := fewest_devices(nodes, running, wanted, allowed)) is None:
        assert (done.exit_code, places) == (1, {})
    else:
        assert (done.exit_code, sum(each.gpus for each in places)) == (0, fewest)
        assert may_move(running, places, allowed)
        assert has_room(nodes, running, places, wanted)
