"""A capacity planner's questions about one dump, each checked by arithmetic on its pods."""

import json
from collections import Counter
from math import ceil

import pytest

from tests.support import dumps
from tests.support.dumps import GPU, NODES, RACK, job


@pytest.fixture(scope="module")
def dump():
    return dumps.four_racks()


@pytest.fixture(scope="module")
def path(dump, tmp_path_factory):
    return dumps.write(tmp_path_factory.mktemp("dump") / "dump.json", *dump.manifests)


@pytest.fixture(scope="module")
def report(path):
    return json.loads(dumps.run("audit", "--on", path, "-o", "json").stdout)


def verdict(path, question, *flags):
    files = ["-f", "-"] if question else []
    done = dumps.run("plan", "--on", path, *files, *flags, "-o", "verdict", stdin=question)
    found = json.loads(done.stdout)
    assert done.exit_code == int(found["placed"] < found["asked"])
    return found


def whole(free, rack=""):
    return sum(gpus == 8 for node, gpus in free.items() if node.startswith(rack))


def after(dump, moves):
    """The free GPUs of each node once some pods have moved."""
    free, running = dump.free(), {each.path: each for each in dump.running}
    for move in moves:
        pod = running.pop(move["pod"])
        assert move["from"] == pod.node
        free[move["from"]] += len(pod.gpus)
        free[move["to"]] -= len(pod.gpus)
    assert min(free.values()) >= 0
    return free


def test_will_it_fit_and_why_not(dump, path):
    room = whole(dump.free())
    done = dumps.run("plan", "--on", path, "-f", "-", stdin=job(16, 8))
    rows = [line.split() for line in done.stdout.split("\n\n")[0].splitlines()[1:]]

    assert [row[1] for row in rows] == [f"train-{number}" for number in range(16)]
    assert {row[3] for row in rows} - {"-"} == {n for n, gpus in dump.free().items() if gpus == 8}
    assert "60 nodes: " in done.stdout
    assert (done.exit_code, done.stdout.splitlines()[-1]) == (1, f"{room} of 16 fit.")


def test_a_gang_is_told_of_the_roomiest_rack(dump, path):
    most = max(whole(dump.free(), rack) for rack in "abcd")
    refused = verdict(path, job(most + 1, 8, is_gang=True, within=RACK))

    assert refused["placed"] == 0
    assert f"the roomiest, has room for {most}." in refused["waiting"][0]["explanation"]


def test_how_many_more(dump, path):
    racks = Counter()
    for node, gpus in dump.free().items():
        racks[node[0]] += gpus // 4
    found = verdict(path, job(3, 4, is_gang=True, within=RACK), "--how-many")

    assert found["howMany"] == sum(pods // 3 for pods in racks.values())


def test_how_fragmented(dump, report):
    free, held = dump.free(), Counter()
    for each in dump.running:
        held[each.path.partition("/")[0]] += len(each.gpus)
    blocks = {each["size"]: each["nodes"] for each in report["room"][0]["blocks"]}
    gpus = report["classes"][0]

    assert (gpus["name"], gpus["total"], gpus["free"]) == (GPU, 480, sum(free.values()))
    assert (report["wholeNodesFree"], blocks) == (whole(free), Counter(filter(None, free.values())))
    assert {each["namespace"]: each["devices"] for each in report["teams"]} == held
    assert [(d["value"], d["classes"][0]["free"]) for d in report["domains"]] == [
        (rack, sum(free[node] for node in NODES if node[0] == rack)) for rack in "abcd"
    ]
    assert whole(free) < report["repacked"]["wholeNodesFree"] <= 60 - ceil(held.total() / 8)


def test_each_advised_move_gains_what_it_says(dump, report):
    made, freed = [], []
    for advice in report["advice"]:
        made += advice["moves"]
        if advice["gain"].endswith("is wholly free"):
            freed.append(advice["gain"].split()[1])
        free = after(dump, made)
        assert all(free[node] == 8 for node in freed)
        assert whole(free) >= report["wholeNodesFree"] + len(freed)

    assert len(freed) == 3


def test_what_to_move(dump, path):
    free = dump.free()
    found = verdict(path, job(whole(free) + 3, 8, is_gang=True), "--allow-moves")
    sizes = {each.path: len(each.gpus) for each in dump.running}
    least_used = sorted(8 - gpus for gpus in free.values() if gpus < 8)[:3]

    assert (found["placed"], found["evicted"]) == (found["asked"], [])
    assert whole(after(dump, found["moves"])) == found["asked"]
    assert sum(sizes[each["pod"]] for each in found["moves"]) == sum(least_used)


def test_what_to_add(dump, path):
    found = verdict(path, job(16, 8, is_gang=True), "--add-nodes", "auto", "--like", "a-00")

    assert (found["placed"], found["nodesAdded"]) == (16, 16 - whole(dump.free()))


def test_which_pods_are_badly_aligned(dump, report):
    def spread(gpus):
        return len({gpu // 2 for gpu in gpus}), len({gpu // 4 for gpu in gpus})

    expected = {}
    for each in dump.running:
        roots, zones = spread(each.gpus)
        if len(each.gpus) == 2 and roots > 1:
            expected[each.path] = "numa" if zones == 1 else "node", "pcie-root"
        elif len(each.gpus) == 4 and zones > 1:
            expected[each.path] = "node", "numa"

    assert {m["pod"]: (m["aligned"], m["possible"]) for m in report["misaligned"]} == expected
    assert (report["improvable"], report["repacked"]["misaligned"]) == (len(expected), 0)


def test_what_if_this_rack_goes(dump, path):
    lost = {each.path: len(each.gpus) for each in dump.running if each.node[0] == "b"}
    done = dumps.run("plan", "--on", path, "--drain", f"{RACK}=b", "-o", "json")
    free, placed = dump.free(), {}
    for pod in (each for each in json.loads(done.stdout)["items"] if each["kind"] == "Pod"):
        placed["{namespace}/{name}".format(**pod["metadata"])] = pod["spec"]["nodeName"]
    for name, node in placed.items():
        free[node] -= lost[name]

    assert (done.exit_code, placed.keys()) == (0, lost.keys())
    assert min(free.values()) >= 0
    assert not any(node[0] == "b" for node in placed.values())


def test_the_flags_combine(dump, path):
    """Once a rack is lost, nodes are added and pods may move, nearly every GPU can be used."""
    left = 45 * 8 - sum(len(each.gpus) for each in dump.running)
    flags = "--drain", f"{RACK}=b", "--add-nodes", "2", "--like", "a-00", "--allow-moves"
    found = verdict(path, job(1, 8), *flags, "--how-many")

    assert (found["nodesAdded"], found["evicted"]) == (2, [])
    assert (left + 2 * 8) // 8 - found["howMany"] in (0, 1)
