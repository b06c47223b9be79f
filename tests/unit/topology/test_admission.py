import random
from itertools import product
from statistics import mean

import msgspec
import pytest
import yaml

from moorage_schemas.causes import render
from moorage_schemas.core import PodSpec
from moorage_schemas.nrt import NodeResourceTopology
from moorage_schemas.quantity import UNIT, quantity
from moorage_topology.kubelet import _hints
from moorage_topology.kubelet.admission import Admitted, Refused, admit
from moorage_topology.kubelet.needs import pod_needs
from moorage_topology.kubelet.state import kubelet_state
from tests.support.data import shared

GPU = "example.com/gpu"
SINGLE = "single-numa-node"


def node(policy, *zones, scope="container", **attributes):
    """An amount is a zone's size, or (size, available)."""

    def resource(name, amount):
        size, free = map(str, amount if isinstance(amount, tuple) else (amount, amount))
        return {"name": name, "capacity": size, "allocatable": size, "available": free}

    attributes |= {"topologyManagerPolicy": policy, "topologyManagerScope": scope}
    return state_of(
        {
            "attributes": [{"name": name, "value": value} for name, value in attributes.items()],
            "zones": [
                {
                    "name": f"node-{n}",
                    "type": "Node",
                    "resources": [resource(*r) for r in z.items()],
                }
                for n, z in enumerate(zones)
            ],
        }
    )


def state_of(fields):
    return kubelet_state(msgspec.convert(fields, NodeResourceTopology))


def container(cpu, memory="1Gi", sidecar=False, name="app", **more):
    limits = {key: str(value) for key, value in ({"cpu": cpu, "memory": memory} | more).items()}
    return {"name": name, "resources": {"limits": limits}, "restartPolicy": "Always" * sidecar}


def pod(*containers, init=(), **spec):
    fields = {"containers": containers, "initContainers": init} | spec
    return pod_needs(msgspec.convert(fields, PodSpec))


def taken(result, resource="cpu"):
    assert isinstance(result, Admitted), result
    return {t.numa: t.amount // UNIT for t in result.taken if t.resource == resource}


def cause(result):
    assert isinstance(result, Refused), result
    return result.detail


def test_a_pod_that_fits_the_totals_but_no_one_zone_is_refused():
    state = node(SINGLE, {"cpu": (8, 3)}, {"cpu": (8, 2)})
    refused = admit(pod(container(4)), state)
    assert render(refused.cause) == "the kubelet's single-numa-node policy would refuse it"
    assert refused.detail == (
        "container app needs 4 cpu in one NUMA zone; free: node-0 has 3; node-1 has 2"
    )


def test_an_init_containers_cpu_ties_the_app_to_its_zone():
    needs = pod(container(26), init=[container(1, name="init")])
    state = node(SINGLE, {"cpu": 32}, {"cpu": 32})
    first = admit(needs, state)
    assert taken(first) == {0: 26}
    assert "with an init container's share on node-0" in cause(admit(needs, state.after(first)))
    by_pod = node(SINGLE, {"cpu": 32}, {"cpu": 32}, scope="pod")
    assert taken(admit(needs, by_pod.after(first))) == {1: 26}


def test_restricted_refuses_what_only_fragments_can_hold():
    zones = [{"cpu": (6, 2)}] * 3
    assert "4 cpu in one NUMA zone" in cause(admit(pod(container(4)), node("restricted", *zones)))
    assert taken(admit(pod(container(4)), node("best-effort", *zones))) == {0: 2, 1: 2}
    assert taken(admit(pod(container(4)), node("none", *zones))) == {0: 2, 1: 2}


@pytest.mark.parametrize("policy", [SINGLE, "restricted", "best-effort", "none"])
def test_34_numa_nodes_need_no_search_through_their_sets(policy, monkeypatch):
    monkeypatch.setattr(_hints, "MAX_STEPS", 0)
    zones = [{"cpu": 72, "memory": "400Gi", GPU: n} for n in (0, 2)] + [{"memory": "8Gi"}] * 32
    assert taken(admit(pod(container(4, **{GPU: 1})), node(policy, *zones)), GPU) == {1: 1}
    wide = admit(pod(container(136)), node(policy, *[{"cpu": (8, 8 - n % 2)} for n in range(34)]))
    if policy in ("restricted", "best-effort"):
        assert taken(wide) == dict.fromkeys(range(0, 34, 2), 8)


def test_a_search_that_runs_out_of_steps_refuses():
    rng = random.Random(0)
    sizes = [rng.randrange(1000) for _ in range(34)]
    zones = [{"cpu": (1000, n), GPU: (1000, 1000 - n)} for n in sizes]
    zones = [{name: (size, free // 50 + 980) for name, (size, free) in z.items()} for z in zones]
    result = admit(pod(container(16830, **{GPU: 16830})), node("restricted", *zones))
    assert "too many sets of its 34 NUMA zones" in render(result.cause)


def test_restricted_spans_zones_only_if_every_resource_does():
    state = node("restricted", *[{"cpu": 8, GPU: 2}] * 2)
    assert taken(admit(pod(container(12, **{GPU: 3})), state)) == {0: 8, 1: 4}
    assert cause(admit(pod(container(2, **{GPU: 3})), state)) == (
        f"container app needs 2 NUMA zones for 3 {GPU} but one NUMA zone for 2 cpu, "
        "and they must be the same"
    )


def test_reserved_cpus_count_towards_what_one_zone_could_hold():
    cpu = {"name": "cpu", "capacity": "8", "allocatable": "6", "available": "6"}
    zones = [{"name": f"node-{n}", "type": "Node", "resources": [cpu]} for n in (0, 72)]
    state = state_of({"topologyPolicies": ["Restricted"], "zones": zones})
    assert "7 cpu in one NUMA zone" in cause(admit(pod(container(7)), state))
    assert taken(admit(pod(container(9)), state)) == {0: 6, 72: 3}


def test_scopes():
    needs = pod(container(3), container(3, name="other"))
    zones = [{"cpu": 4}] * 2
    assert taken(admit(needs, node(SINGLE, *zones))) == {0: 3, 1: 3}
    assert "the pod needs 6 cpu" in cause(admit(needs, node(SINGLE, *zones, scope="pod")))


@pytest.mark.parametrize("scope", ["container", "pod"])
def test_a_sidecar_keeps_its_share_and_an_init_container_passes_it_on(scope):
    state = node(SINGLE, {"cpu": 8, "memory": "8Gi", GPU: 2}, scope=scope)
    init = [container(2, sidecar=True), container(5, "4Gi", **{GPU: 2})]
    result = admit(pod(container(4, "2Gi", **{GPU: 1}), init=init), state)
    assert (taken(result), taken(result, GPU)) == ({0: 7}, {0: 2})
    assert taken(result, "memory") == {0: 5 << 30}
    assert taken(admit(pod(container(4), init=init[::-1]), state)) == {0: 6}
    assert isinstance(admit(pod(container(7), init=init), state), Refused)


def test_only_whole_cpus_of_guaranteed_pods_are_pinned_but_devices_always_are():
    state = node(SINGLE, {"cpu": 2, "memory": "8Gi", GPU: 1})
    burstable = container(9, **{GPU: 1})
    burstable["resources"]["requests"] = {"cpu": "8"}
    assert admit(pod(burstable), state).taken == ((0, GPU, UNIT),)
    assert admit(pod(container("8500m")), state).taken == ((0, "memory", UNIT << 30),)
    assert admit(pod(container(9), init=[{"name": "init"}]), state) == Admitted()
    assert admit(pod(container(9), resources={"limits": {"cpu": "9"}}), state) == Admitted()


def test_a_manager_that_is_off_pins_nothing():
    state = node(SINGLE, {"cpu": 2, "memory": "1Mi"}, memoryManagerPolicy="None")
    assert admit(pod(container(1)), state).taken == ((0, "cpu", UNIT),)


@pytest.mark.parametrize("policy", ["restricted", "best-effort"])
def test_sets_of_zones_that_hold_memory_may_not_overlap(policy):
    state = node(policy, *[{"memory": "8Gi"}] * 3)
    small, large = pod(container("500m", "1Gi")), pod(container("500m", "10Gi"))
    spread = admit(large, state)
    assert (taken(spread, "memory"), spread.memory_groups) == ({0: 8 << 30, 1: 2 << 30}, ((0, 1),))
    assert taken(admit(small, state.after(spread)), "memory") == {2: 1 << 30}
    assert admit(large, state.after(admit(small, state))).memory_groups == ((1, 2),)
    crowded = node(policy, {"memory": ("8Gi", "7Gi")}, {"memory": "8Gi"})
    assert "memory is already pinned to node-0" in cause(admit(large, crowded))


def test_only_policy_none_admits_more_than_all_zones_have():
    zones = [{"cpu": 2, "memory": "1Gi"}] * 2
    assert taken(admit(pod(container(5, "9Gi")), node("none", *zones))) == {0: 2, 1: 2}
    assert "together have 4 free" in cause(admit(pod(container(5)), node("best-effort", *zones)))


def manifest(path):
    text = shared(f"manifests/noderesourcetopology/{path}").read_text()
    return yaml.load(text, yaml.BaseLoader)  # so that every quantity is a string


def test_the_scheduler_plugins_example():
    spec = manifest("scheduler-plugins/test-deployment.yaml")["spec"]["template"]["spec"]
    needs = pod_needs(msgspec.convert(spec, PodSpec))
    a, b = (state_of(manifest(f"scheduler-plugins/worker-node-{n}.yaml")) for n in "AB")
    assert isinstance(admit(needs, b), Refused)
    for zone in 0, 1:
        result = admit(needs, a)
        assert taken(result) == {zone: 1}
        a = a.after(result)
    assert isinstance(admit(needs, a), Refused)


def test_the_openshift_example():
    worker = manifest("openshift/two-workers.yaml")["items"][0]
    state = kubelet_state(msgspec.convert(worker, NodeResourceTopology, strict=False))
    huge = {"hugepages-1Gi": "2Gi"}
    assert [taken(admit(pod(container(n)), state)) for n in (39, 40)] == [{1: 39}, {1: 40}]
    assert taken(admit(pod(container(1, **huge)), state)) == {0: 1}
    assert isinstance(admit(pod(container(41)), state), Refused)
    assert isinstance(admit(pod(container(39, **huge)), state), Refused)


def listed_hints(demand):
    """Every (set, preferred) of one manager, found the long way."""
    count = len(demand.rows[0].free)

    def total(amounts, mask):
        return sum(amount for n, amount in enumerate(amounts) if mask >> n & 1)

    masks = range(1, 1 << count)
    possible = [m for m in masks if all(total(r.whole, m) >= r.need for r in demand.rows)]
    fewest = min((mask.bit_count() for mask in possible), default=count)
    return [
        (mask, mask.bit_count() == fewest)
        for mask in masks
        if (mask | demand.open == demand.open or mask in demand.groups)
        and mask | demand.required == mask
        and all(total(row.free, mask) >= row.need for row in demand.rows)
    ]


def merged(demands, count, single=False, distances=()):
    """The best (set, preferred) over every combination of hints."""
    everywhere = (1 << count) - 1

    def rank(result):
        nodes = _hints.members(result[0])
        average = mean(distances[a][b] for a in nodes for b in nodes) if distances else 0
        return len(nodes), average, result[0]

    axes = [listed_hints(demand) for demand in demands for _ in demand.rows]
    if single:
        axes = [[(m, good) for m, good in hints if good and m.bit_count() == 1] for hints in axes]
    aim = max(min((mask.bit_count() for mask, _ in hints), default=0) for hints in axes)
    results = []
    for choice in product(*(hints or [(everywhere, False)] for hints in axes)):
        mask = everywhere
        for part, _ in choice:
            mask &= part
        if mask:
            results.append((mask, all(hint == (mask, True) for hint in choice)))
    if good := [result for result in results if result[1]]:
        return min(good, key=rank)
    widths = {mask.bit_count() for mask, _ in results}
    width = max((w for w in widths if w <= aim), default=min(widths, default=0))
    fitting = (result for result in results if result[0].bit_count() == width)
    return min(fitting, key=rank, default=(everywhere, False))


def random_demand(rng, count):
    def row():
        whole = [rng.choice([0, 2, 4, 4, 4]) for _ in range(count)]
        free = [rng.choice([size, size, rng.randint(0, size)]) for size in whole]
        return _hints.Row("r", rng.randint(1, 7), free, whole)

    everywhere = (1 << count) - 1
    if rng.random() < 0.3:
        group = rng.randint(0, everywhere)
        rows = tuple(row() for _ in range(rng.randint(1, 2)))
        return _hints.Demand(rows, everywhere ^ group, groups={group: {}} if group else {})
    only = row()
    having = _hints.mask_of(n for n, size in enumerate(only.whole) if size)
    required = having & rng.randint(0, everywhere) if rng.random() < 0.2 else 0
    return _hints.Demand((only,), rng.choice([having, everywhere]), required)


def test_the_search_agrees_with_merging_every_combination_of_hints():
    rng = random.Random(7)
    seen = set()
    for _ in range(2500):
        count = rng.randint(1, 5)
        demands = [random_demand(rng, count) for _ in range(rng.randint(1, 2 if count > 3 else 3))]
        mask, good = merged(demands, count)
        assert _hints.preferred(demands) == (mask if good else None), demands
        assert good or _hints.not_preferred(demands) == mask, demands
        seen.add((mask.bit_count(), good))
        mask, good = merged(demands, count, single=True)
        assert _hints.lowest(demands, 1) == (mask if good else None), demands
    assert seen >= set(product([1, 2, 3], [True, False]))


def test_the_closest_set_agrees_with_merging_every_combination_of_hints():
    rng = random.Random(11)
    moved = set()
    for _ in range(1500):
        count = rng.randint(2, 5)
        demands = [random_demand(rng, count) for _ in range(rng.randint(1, 2))]
        distances = [
            [10 if a == b else rng.choice([12, 20, 32]) for b in range(count)] for a in range(count)
        ]
        mask, good = merged(demands, count, distances=distances)
        assert _hints.preferred(demands, distances) == (mask if good else None), demands
        assert good or _hints.not_preferred(demands, distances) == mask, demands
        if mask != merged(demands, count)[0]:
            moved.add(good)
    assert moved == {True, False}


def test_an_admitted_pod_takes_what_it_needs_and_no_more_than_is_free():
    rng = random.Random(3)
    admitted = 0
    for _ in range(300):
        policy = rng.choice([SINGLE, "restricted", "best-effort"])
        zones = [
            {"cpu": 8, "memory": "8Gi", GPU: rng.randint(0, 3)} for _ in range(rng.randint(1, 4))
        ]
        state = node(policy, *zones, scope=rng.choice(["pod", "container"]))
        for _ in range(4):
            parts = [
                container(
                    rng.randint(1, 9),
                    quantity(rng.randint(1, 9) * UNIT << 30),
                    rng.random() < 0.4,
                    **{GPU: rng.randint(0, 1)},
                )
                for _ in range(rng.randint(1, 3))
            ]
            needs = pod(parts[0], init=parts[1:])
            result = admit(needs, state)
            if isinstance(result, Refused):
                assert any(map(str.isdigit, cause(result)))
                continue
            admitted += 1
            for name, peak in needs.peak:
                free = {
                    z.id: s.available for z in state.zones for s in z.stock if s.resource == name
                }
                assert all(0 < n * UNIT <= free[numa] for numa, n in taken(result, name).items())
                assert sum(taken(result, name).values()) * UNIT >= peak
            if (policy, state.scope) == (SINGLE, "pod"):
                assert len({item.numa for item in result.taken}) == 1
            state = state.after(result)
    assert admitted > 200
