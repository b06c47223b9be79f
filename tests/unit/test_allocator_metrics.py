"""The allocator counts what it placed itself, from facts."""

from prometheus_client import REGISTRY

from moorage_allocator import metrics, queue_metrics
from moorage_ledger.state.state import State, evolve
from moorage_schemas.events import PodPlaced
from tests.support import objects
from tests.support.core import Core
from tests.support.queues import Teams, queue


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


def test_a_scrape_has_a_bounded_number_of_queues_and_counts_the_rest(monkeypatch):
    monkeypatch.setattr(queue_metrics, "MOST_ROWS", 3)
    teams = Teams(1, queue("a", {"cpu": "500m", "memory": "1Ki"}), queue("b", 2), queue("c", 2))
    teams.wait(3)
    guarantee, *_, left_out = queue_metrics.gauges(teams.state.fleet.queues.queues)
    found = [(sample.labels["queue"], sample.value) for sample in guarantee.samples]
    assert found == [("a", 0.5), ("a", 1024), ("b", 2)]
    assert left_out.samples[0].value == 1


def test_a_guarantee_of_an_extended_resource_stands_beside_the_use_of_its_class():
    teams = Teams(1, queue("a", {"requests.example.com/gpu": "4"}))
    teams.update(objects.device_class(extendedResourceName="example.com/gpu"))
    teams.ask("a")
    teams.wait(3)
    guarantee, _, used, *_ = queue_metrics.gauges(teams.state.fleet.queues.queues)
    (guaranteed,), (in_use,) = guarantee.samples, used.samples
    assert (guaranteed.labels, guaranteed.value, in_use.value) == (in_use.labels, 4, 1)
