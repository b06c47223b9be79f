"""A failure names its seed, and `MOORAGE_TEST_SEEDS=200` tries more of them."""

import json
import os
import subprocess
from collections import Counter
from typing import get_args

import pytest

from moorage_ledger.state.state import State, evolve
from moorage_schemas.commands import (
    Action,
    ClaimRefused,
    Explain,
    FirstReleaseAction,
    Heartbeat,
    Renew,
    Spare,
)
from moorage_schemas.events import Event
from moorage_schemas.facts import Fact
from tests.infra.cell import MOORAGE
from tests.simulation.in_cluster import InCluster
from tests.simulation.standalone import Standalone
from tests.simulation.workloads import Workloads
from tests.support import ledgers, tally

SEEDS = range(int(os.environ.get("MOORAGE_TEST_SEEDS", "4")))
STANDALONE = {"standalone": Standalone, "workloads": Workloads}
MODES = [*STANDALONE, "in-cluster"]
NEVER_RECORDED = (Explain, Heartbeat, Renew)
# tests/released has the first release's. No pod here has a template, and few seeds spare a victim.
NOT_SIMULATED = (*NEVER_RECORDED, *get_args(FirstReleaseAction), ClaimRefused, Spare)


@pytest.fixture(scope="module")
def worlds(tmp_path_factory):
    """Each is run when it is first asked for."""
    made = {}

    def world(mode, seed):
        if (mode, seed) not in made and mode in STANDALONE:
            folder = tmp_path_factory.mktemp("sysfs")
            made[mode, seed] = STANDALONE[mode](seed, folder).run(400).drain()
        elif (mode, seed) not in made:
            made[mode, seed] = InCluster(seed).run(200).drain()
        return made[mode, seed]

    return world


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", MODES)
def test_nothing_is_booked_twice_or_leaks_and_another_process_decides_the_same(
    worlds, tmp_path, mode, seed
):
    records = worlds(mode, seed).core.records
    file = ledgers.write(tmp_path / "ledger", records)
    environment = os.environ | {"PYTHONHASHSEED": str(seed + 1)}
    done = subprocess.run(
        [*MOORAGE, "replay", "--file", file, "--verify"],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{len(records):,} come out as recorded" in done.stdout


def facts_of(world, folder):
    file = ledgers.write(folder / "ledger", world.core.records)
    return ledgers.moorage("facts", "--file", file).splitlines()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", MODES)
def test_the_facts_add_up_to_the_devices_that_are_held(worlds, tmp_path, mode, seed):
    """A standalone world ends with nothing held, so each is also cut off on the way there."""
    world = worlds(mode, seed)
    lines, records, state = facts_of(world, tmp_path), world.core.records, State()
    for number, record in enumerate(records, 1):
        evolve(state, record)
        if number % 200 == 0 or number == len(records):
            so_far = [line for line in lines if json.loads(line)["seq"] <= state.seq]
            tally.check_adds_up(so_far, [entry.document() for entry in state.objects.values()])


def test_the_simulations_reach_every_kind_of_fact_but_pci_unplugs(worlds, tmp_path):
    lines = (line for m in MODES for seed in SEEDS for line in facts_of(worlds(m, seed), tmp_path))
    seen = {json.loads(line)["fact"]["type"] for line in lines}
    unseen = {each.__struct_config__.tag for each in get_args(Fact)} - seen
    assert unseen <= {"device-unplugged.v1", "device-replugged.v1"}


def test_the_simulations_reach_every_kind_of_input_and_event(worlds):
    seen = sum(
        (
            worlds(mode, seed).checker.seen
            for mode in ("standalone", "in-cluster")
            for seed in SEEDS
        ),
        Counter(),
    )
    kinds = (each for each in (*get_args(Action), *get_args(Event)) if each not in NOT_SIMULATED)
    assert {each.__struct_config__.tag for each in kinds} <= seen.keys()


def test_the_checker_has_met_each_case_of_gangs_preemption_and_quotas(worlds):
    seen = sum((worlds("workloads", seed).checker.seen for seed in SEEDS), Counter())
    cases = "gang in one rack", "pod evicts", "gang evicts", "gang evicted", "within quota"
    assert [each for each in cases if not seen[each]] == []


@pytest.mark.parametrize("mode", MODES)
def test_any_such_ledger_runs_under_another_policy(worlds, tmp_path, mode):
    file = ledgers.write(tmp_path / "ledger", worlds(mode, 0).core.records)
    rows = ledgers.moorage("replay", "--file", file, "--policy", "spread").splitlines()
    recorded, what_if = map(int, rows[1].split()[-2:])
    assert recorded / 2 < what_if < recorded * 2
