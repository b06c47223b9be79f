"""Freed room wakes the pods that it could help, and few others."""

import random

import pytest

from moorage_ledger import cell
from moorage_ledger.cell import Cell
from moorage_schemas.events import PodPlaced
from tests.support.objects import pod
from tests.unit.ledger.test_gangs import fleet, submit


def test_a_release_asks_few_of_the_lines_that_it_cannot_help(monkeypatch):
    core, asked = fleet(2), []
    for index in range(16):
        core.create(pod(f"running-{index}", "gpus-1"))
    for index in range(40):
        core.create(pod(f"wide-{index}", "gpus-8", requests={"cpu": f"{index + 1}m"}))
        core.create(pod(f"hungry-{index}", "gpus-1", requests={"cpu": str(20 + index)}))
    core.create(pod("modest", "gpus-1"))
    core.delete("Pod", "running-0")
    assert core.node_of("modest")

    def noting(state, command, time, decide=cell.decide):
        asked.append(command.action.key.name)
        return decide(state, command, time)

    monkeypatch.setattr(cell, "decide", noting)
    core.wait(1)
    core.delete("Pod", "running-1")
    assert sum(name.startswith(("wide", "hungry")) for name in asked) == 4


@pytest.mark.parametrize("seed", range(4))
def test_no_pod_is_left_waiting_that_a_look_at_all_would_place(seed):
    choose, core, living = random.Random(seed), fleet(3, cpu="8"), []
    for step in range(120):
        template = choose.choice([None, "gpus-1", "gpus-2", "gpus-4", "gpus-8"])
        spec = {"requests": {"cpu": choose.choice("1236")}, "priority": choose.choice([0, 0, 0, 1])}
        if choose.random() < 0.15:
            living += submit(core, f"gang-{step}", 2, template, **spec)
        else:
            spec |= choose.choice([{}, {}, {"nodeName": "a1"}, {"preemptionPolicy": "Never"}])
            core.create(pod(name := f"pod-{step}", template, **spec))
            living.append(name)
        living = [name for name in living if core.get("Pod", name)]
        if len(living) > 14:
            core.delete("Pod", living.pop(choose.randrange(len(living))))
        kept, core.cell.agenda = core.cell.agenda, Cell(core.state).agenda
        events = [event for record in core.cell.settle(core.time) for event in record.events]
        assert not any(isinstance(each, PodPlaced) for each in events)
        core.cell.agenda = core.cell.agenda if events else kept
