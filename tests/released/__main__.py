"""`python -m tests.released NAME` keeps what this version stores, for every later one to open."""

import gzip
import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from moorage_service.clock import now
from tests.infra.cell import Cell
from tests.infra.processes import until
from tests.simulation.in_cluster import InCluster
from tests.simulation.standalone import Standalone
from tests.support import core, ledgers

kept = Path(__file__).with_name(sys.argv[1])
kept.mkdir()
core.START = now() - 86_400_000
with tempfile.TemporaryDirectory() as scratch, Cell(scratch) as cell:
    (sysfs := Path(scratch, "sysfs")).mkdir()
    worlds = {"standalone": Standalone(0, sysfs).run(400), "in-cluster": InCluster(0).run(200)}
    for mode, world in worlds.items():
        ledgers.write(kept / f"{mode}.ledger", world.core.records)
        entries = sorted(world.core.state.objects.values(), key=lambda entry: entry.created)
        state = json.dumps([json.loads(bytes(entry.body)) for entry in entries])
        (kept / f"{mode}.json.gz").write_bytes(gzip.compress(state.encode(), mtime=0))

    ledgers.moorage("import", "--file", kept / "standalone.ledger", "--data", cell.data)
    ledgers.moorage(
        "export", "--data", cell.data, "--since", 500, "--file", kept / "standalone.part.ledger"
    )
    up = cell.up("--no-agent")  # adds the read models
    until(lambda: cell.http("GET", "/api/v1/namespaces/default").status == 200, "the read models")
    up.stop()
    with closing(sqlite3.connect(cell.data / "moorage.db")) as database:
        database.execute("VACUUM INTO ?", (str(whole := Path(scratch, "whole.db")),))
    (kept / "moorage.db.gz").write_bytes(gzip.compress(whole.read_bytes(), mtime=0))
