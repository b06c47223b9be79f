"""The allocator counts what it placed itself, from facts."""

from prometheus_client import REGISTRY

from moorage_allocator import metrics
from moorage_ledger.state.state import State, evolve
from moorage_schemas.events import PodPlaced
from tests.support import objects
from tests.support.core import Core


def placements():
    (family,) = (each for each in REGISTRY.collect() if each.name == "moorage_placements")
    return sum(sample.value for sample in family.samples if sample.name.endswith("_total"))


def test_a_pod_counts_once_when_it_is_placed_and_not_if_it_arrives_with_a_node():
    core = Core(objects.device_class(), objects.template(), objects.node("n"), objects.gpus("n", 2))
    for name in ("a", "b", "waits"):
        core.create(objects.pod(name, "one-gpu"))
    core.load(objects.pod("runs", nodeName="n") | {"status": {"phase": "Running"}})
    core.delete("Pod", "waits")
    core.finish("a")
    core.delete("Pod", "b")
    assert core.node_of("runs") == "n"
    state, at_first = State(), placements()
    for record in core.records:
        before = metrics.pods_of(record, state)
        evolve(state, record)
        metrics.count(record, before, state)
    events = [event for record in core.records for event in record.events]
    assert placements() - at_first == sum(isinstance(e, PodPlaced) for e in events) == 2
