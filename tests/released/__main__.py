"""`python -m tests.released NAME` keeps what this version stores, for every later one to open.

Write NAME/program.py first: a program on this version's client and driver kit, like the last one.
"""

import gzip
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import anyio

from moorage_ledger.state import snapshot
from moorage_service import snapshots
from moorage_service.clock import now
from moorage_service.follower import Follower
from moorage_store.sqlite import EmbeddedFile
from tests.infra import servers, tools
from tests.infra.cell import Cell
from tests.infra.processes import until
from tests.simulation.in_cluster import InCluster
from tests.simulation.workloads import Workloads
from tests.support import core, ledgers

HELD = b'"reason":"RoomHeld"'


def eventful(make_world):
    """A world that is stopped while a gang runs and a node is held, after a preemption."""
    for seed in range(20):
        world = make_world(seed)
        for _ in range(20):
            state = world.run(10).core.state
            events = (event for record in world.core.records for event in record.events)
            has_preempted = any(getattr(event, "reason", "") == "Preempted" for event in events)
            has_gang = any(len(gang.running) > 1 for gang in state.gangs.values())
            if has_preempted and has_gang and any(HELD in e.body for e in state.objects.values()):
                return world
    sys.exit("no simulation had a gang, a preemption and a held node at once")


def keep(path, content):
    path.write_bytes(gzip.compress(content, mtime=0))


def keep_exports(kept, scratch, mode, world):
    """The whole ledger, its objects, and a part whose snapshot has a held node."""
    whole, data = ledgers.write(kept / f"{mode}.ledger", world.core.records), scratch / mode
    entries = sorted(world.core.state.objects.values(), key=lambda entry: entry.created)
    keep(kept / f"{mode}.json.gz", json.dumps([entry.document() for entry in entries]).encode())
    since = next(
        record.last_seq
        for record in world.core.records
        if HELD in bytes(getattr(record.events[-1], "object", b""))
    )
    ledgers.moorage("import", "--file", whole, "--data", data)
    part = kept / f"{mode}.part.ledger"
    ledgers.moorage("export", "--data", data, "--since", since, "--file", part)


def keep_embedded_file(kept, scratch):
    async def save_snapshot(path):
        async with EmbeddedFile(path) as file:
            follower = Follower(file.log)
            await follower.catch_up()
            await snapshots.save(file.log, follower.mark, *snapshot.capture(follower.state))

    with Cell(tempfile.mkdtemp(dir=scratch)) as cell:
        ledgers.moorage("import", "--file", kept / "standalone.ledger", "--data", cell.data)
        anyio.run(save_snapshot, cell.data / "moorage.db")
        cell.up("--no-agent")  # adds the read models
        until(lambda: cell.http("GET", "/api/v1/namespaces/default").status == 200, "read models")
    with closing(sqlite3.connect(cell.data / "moorage.db")) as database:
        database.execute("VACUUM INTO ?", (str(whole := scratch / "whole.db"),))
    keep(kept / "moorage.db.gz", whole.read_bytes())


def keep_postgres_dump(kept):
    """No allocator runs, so that importing the export again gives the positions that it names."""
    with servers.kafka() as kafka, servers.postgres() as postgres:
        source = "--kafka", kafka, "--cell", kept.name
        ledgers.moorage("import", *source, "--file", kept / "standalone.ledger")
        ledgers.moorage("rebuild", *source, "--postgres", postgres)
        schema = "moorage_" + kept.name.replace("-", "_")
        flags = "--schema", schema, "--rows-per-insert=100", "--no-owner", "--no-privileges"
        dump = subprocess.check_output([tools.postgres_bin() / "pg_dump", *flags, postgres])
    sql = [line for line in dump.splitlines(True) if not line.startswith(b"\\")]  # less psql's own
    keep(kept / "postgres.sql.gz", b"".join(sql))


def keep_checkpoint(kept, scratch):
    with Cell(tempfile.mkdtemp(dir=scratch)) as cell:
        cell.up("--no-agent")
        program = [sys.executable, kept / "program.py", cell.kubeconfig, scratch / "driver"]
        subprocess.run(program, check=True)
    ignored = shutil.ignore_patterns("lock")
    shutil.copytree(scratch / "driver/state", kept / "checkpoint", ignore=ignored)


def main(kept, scratch):
    if [path.name for path in kept.glob("*")] != ["program.py"]:
        sys.exit(f"{kept} must hold a program.py, and nothing else")
    keep_checkpoint(kept, scratch)
    core.START = now() - 86_400_000
    standalone = eventful(lambda seed: Workloads(seed, Path(tempfile.mkdtemp(dir=scratch))))
    keep_exports(kept, scratch, "standalone", standalone)
    keep_exports(kept, scratch, "in-cluster", eventful(InCluster))
    keep_embedded_file(kept, scratch)
    keep_postgres_dump(kept)


with tempfile.TemporaryDirectory() as folder:
    main(Path(__file__).with_name(sys.argv[1]), Path(folder))
