"""Short runs, which need no namespaces. Each ends with harm that the checker must name."""

import re

from tests.chaos.in_cluster import InCluster
from tests.chaos.run import run
from tests.chaos.standalone import Standalone


def test_a_standalone_cell_loses_only_the_write_that_was_meant_to_be_lost(tmp_path):
    faults = [
        "pause allocator",
        "duplicate records",
        "kill postgres",
        "kill claim-api",
        "kill broker",
    ]
    [finding] = run(Standalone, tmp_path, 1, faults, plant=True, brokers=1)
    assert re.fullmatch(r"the acknowledged POST of planted at \d+ is lost", finding)


def test_a_cluster_holds_twice_only_the_device_that_was_meant_to_be(tmp_path):
    [finding] = run(InCluster, tmp_path, 1, [], plant=True, brokers=1)
    assert re.fullmatch(
        r"\S+/gpu-0 is held by \S+/holder\S+ and \S+/planted at revision \d+", finding
    )
