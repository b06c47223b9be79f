"""`plan` and `up` say how far they are with files that stand for many objects."""

import json
import sys
from itertools import count
from types import SimpleNamespace

from click.testing import CliRunner

from moorage_cli import progress
from moorage_cli.main import main
from tests.infra import cell as cells
from tests.support import objects

# Each look at the clock finds it a second later, so what is shown does not depend on the machine.
WITH_A_FAST_CLOCK = """
import itertools, runpy, types
from moorage_cli import progress
progress.time = types.SimpleNamespace(monotonic=itertools.count().__next__)
runpy.run_module("moorage_cli", run_name="__main__")
"""


def deployment(folder, replicas):
    spec = {"replicas": replicas, "template": {"spec": objects.pod("p")["spec"]}}
    made = objects.manifest("Deployment", "many", spec=spec) | {"apiVersion": "apps/v1"}
    (file := folder / "many.json").write_text(json.dumps([objects.node("node-1"), made]))
    return file


def test_plan_shows_progress_on_stderr_and_only_for_many_objects(tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=count().__next__))
    few, many = (
        CliRunner().invoke(main, ["plan", "-o", "json", "-f", str(deployment(tmp_path, replicas))])
        for replicas in (50, 1000)
    )
    assert (few.exit_code, few.stderr) == (0, "")
    assert "Loading 1,001 objects: 50%" in many.stderr.splitlines()
    assert len(json.loads(many.stdout)["items"]) == 1000


def test_up_shows_progress_until_it_is_ready(tmp_path, monkeypatch):
    monkeypatch.setattr(cells, "MOORAGE", [sys.executable, "-c", WITH_A_FAST_CLOCK])
    with cells.Cell(tmp_path) as cell:
        up = cell.up("--no-agent", "-f", deployment(tmp_path, 1000))
        assert "Loading 1,001 objects: 50%" in up.log.read_text()
        assert len(cell.items("/api/v1/pods")) == 1000
