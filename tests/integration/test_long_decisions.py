"""A decision that takes long, or never ends, does not stop the cell."""

import sys

import pytest

from tests.infra.cell import Cell
from tests.infra.processes import Process, until
from tests.integration.test_failures import PODS, wait_until_writable
from tests.support import objects

NODES = "/api/v1/nodes"
# Moorage, but the turn of the pod `slow` keeps a core busy while the first argument is a file.
SLOWED = """
import os, runpy, sys
from moorage_ledger.scheduling import pod_turn
schedule, brake = pod_turn.schedule, sys.argv.pop(1)
def slowly(draft, key, pod):
    while key.name == "slow" and os.path.exists(brake):
        sum(range(100_000))
    schedule(draft, key, pod)
pod_turn.schedule = slowly
runpy.run_module("moorage_cli", run_name="__main__")
"""


def slowed(folder, name, *words):
    command = [sys.executable, "-c", SLOWED, folder / "brake", *words]
    return Process(command, folder / f"{name}.log")


def logged(process, text):
    return process.log.read_text().count(text)


def add_slow_pod(cell):
    """It waits, and its next turn will not end."""
    assert cell.http("POST", PODS, objects.pod("slow")).status == 201
    cell.wait_until_waiting("slow")
    (cell.folder / "brake").touch()


def test_the_leader_stays_through_a_decision_that_outlasts_its_session(kafka, postgres, tmp_path):
    with Cell(tmp_path, kafka, postgres) as cell:
        words = "allocator", "--kafka", kafka, "--cell", cell.name
        with slowed(tmp_path, "leader", *words) as leader:
            cell.claim_api()
            wait_until_writable(cell)
            with slowed(tmp_path, "standby", *words) as standby:
                add_slow_pod(cell)
                assert cell.http("POST", NODES, objects.node("n")).status == 504  # after 10 s
                until(lambda: logged(leader, "it takes long to decide Pod default/slow"), "a log")
                (tmp_path / "brake").unlink()
                cell.wait_until_placed("slow")
                assert (logged(leader, '"leading"'), logged(standby, '"leading"')) == (1, 0)


@pytest.mark.parametrize("on_kafka", [False, True], ids=["embedded", "kafka"])
def test_an_input_that_three_leaders_ended_on_is_set_aside(kafka, postgres, tmp_path, on_kafka):
    with Cell(tmp_path, *(kafka, postgres) * on_kafka) as cell:
        stores = ("--kafka", kafka, "--postgres", postgres, "--cell", cell.name) * on_kafka
        words = "up", *stores, "--data", cell.data, "--port", cell.port, "--no-agent"
        with slowed(tmp_path, "up", *words) as up:
            up.wait_for(cell.kubeconfig.exists, "the kubeconfig")
            add_slow_pod(cell)
            up.stop()
            noted = "it takes long to decide Pod default/slow"
            for deaths in range(3):
                up.start().wait_for(lambda n=deaths: logged(up, noted) > n, "a log")
                assert up.stop() == 0
            cell.kubeconfig.unlink()
            up.start().wait_for(cell.kubeconfig.exists, "the kubeconfig")
            until(lambda: logged(up, "Pod default/slow as of seq 4 is set aside"), "a log")
            assert cell.http("POST", NODES, objects.node("n")).status == 201
            assert cell.http("POST", PODS, objects.pod("next")).status == 201
            cell.wait_until_placed("next")
            assert cell.http("DELETE", f"{PODS}/slow").status == 200
