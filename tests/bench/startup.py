"""How long a new user waits: for `plan` to end, and for `up` to be ready."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.infra.cell import MOORAGE
from tests.infra.processes import Process
from tests.support.data import ROOT

RUNS = 9


def plan():
    started = time.perf_counter()
    done = subprocess.run(
        [*MOORAGE, "plan", "-f", ROOT / "services/moorage_cli/example"], capture_output=True
    )
    assert b"Placed" in done.stdout, done.stderr
    return time.perf_counter() - started


def up():
    with tempfile.TemporaryDirectory() as name:
        folder, started = Path(name), time.perf_counter()
        with Process([*MOORAGE, "up", "--data", folder, "--port", 0], folder / "log") as process:
            process.wait_for((folder / "kubeconfig").exists, "the kubeconfig")
            return time.perf_counter() - started


def main():
    for what, measure in (("plan on the example", plan), ("up on an empty folder", up)):
        seconds = [measure() for _ in range(RUNS)]
        median, slowest = statistics.median(seconds), max(seconds)
        print(f"{what}: median {median:.2f} s, slowest {slowest:.2f} s of {RUNS}")
