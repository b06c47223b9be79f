"""`moorage archive` on an embedded file: what is kept, where, and what a failure leaves."""

import json
import random
import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing

import anyio
import msgspec
import pytest

from moorage_claim_api.history import history
from moorage_cli import archiving, exporting, recorded_history, sources
from moorage_schemas.meta import END, Key, timestamp
from moorage_store import archive, pruning, sqlite
from moorage_store.history import History
from moorage_store.read_models import ReadModels, Scope
from moorage_store.sqlite import EmbeddedFile
from tests.infra.cell import MOORAGE
from tests.support import ledgers, objects, scenarios
from tests.support.core import Core
from tests.support.ledgers import moorage


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    return scenarios.day(tmp_path_factory.mktemp("machine"), nodes=2, jobs=30)


@pytest.fixture(scope="module")
def whole(day, tmp_path_factory):
    """A data folder that has the whole day, in its ledger and its read models."""
    return cell_of(day.records, tmp_path_factory.mktemp("whole"))


@pytest.fixture
def data(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "data")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "archive"


def cell_of(records, folder):
    moorage("import", "--data", folder / "cell", "--file", ledgers.write(folder / "file", records))
    moorage("rebuild", "--data", folder / "cell")
    return folder / "cell"


def move(data, before, folder, status=0):
    return moorage("archive", "--data", data, "--before", before, "--to", folder, status=status)


def rows(data, sql):
    with closing(sqlite3.connect(data / "moorage.db")) as connection:
        return connection.execute(sql).fetchall()


def lines(file):
    with file.open("rb") as opened:
        return [(line.kind, line.value) for line in archive.read(opened, "")][1:]


def check_nothing_is_lost(day, data, folder):
    moorage("export", "--data", data, "--archive", folder, "--file", file := data / "all")
    assert lines(file) == [("record", msgspec.json.encode(each)) for each in day.records]
    state = json.loads(moorage("replay", "--data", data, "-o", "json"))["items"]
    assert len(state) == len(day.state.objects)


def listed(data, seqs):
    async def read():
        async with EmbeddedFile(data / "moorage.db", "read") as file:
            models, kinds = ReadModels(file.database), ("Pod", "ResourceClaim", "Node")
            return [
                [each async for each in models.objects(Scope(k), s)] for s in seqs for k in kinds
            ]

    return anyio.run(read)


@pytest.mark.parametrize("seed", range(4))
def test_archives_at_random_seqs_lose_nothing_and_keep_only_what_is_needed(
    day, whole, data, folder, seed, monkeypatch
):
    monkeypatch.setattr(pruning, "_ROWS", 7)
    last = day.state.seq
    for before in [*sorted(random.Random(seed).sample(range(2, last), 3)), last + 1][: seed + 1]:
        move(data, before, folder)
        base = max(record.last_seq for record in day.records if record.last_seq < before)
        check_nothing_is_lost(day, data, folder)
        assert rows(data, "SELECT count(*) FROM ledger") == [
            (sum(record.last_seq >= base for record in day.records),)
        ]
        seqs = [base, (base + last) // 2, last]
        current = f"""SELECT seq FROM object_versions v WHERE seq >= {base} OR (event <> 'deleted'
            AND seq NOT IN (SELECT previous FROM object_versions WHERE seq <= {base}))"""
        assert rows(data, "SELECT seq FROM object_versions") == rows(whole, current)
        held = "SELECT pod_uid, pool, device, released_seq FROM pod_devices {} ORDER BY 1, 2, 3"
        later = rows(whole, held.format(f"WHERE released_seq IS NULL OR released_seq > {base}"))
        assert (listed(data, seqs), rows(data, held.format(""))) == (listed(whole, seqs), later)
        rebuilt = shutil.copytree(data, data.with_name(f"rebuilt-{before}"))
        moorage("rebuild", "--data", rebuilt)
        assert (listed(rebuilt, seqs), rows(rebuilt, held.format(""))) == (
            listed(whole, seqs),
            later,
        )
    for flags in ("--verify",), ("--at", 20), ("--policy", "spread"):
        expected = moorage("replay", "--data", whole, *flags)
        assert moorage("replay", "--data", data, "--archive", folder, *flags) == expected
    assert moorage("facts", "--data", data, "--archive", folder) == moorage(
        "facts", "--data", whole
    )


def test_a_time_keeps_the_decisions_of_that_very_second(day, data, folder):
    record = day.records[len(day.records) // 2]
    move(data, timestamp(record.time), folder)
    base = max(each.last_seq for each in day.records if each.time < record.time // 1000 * 1000)
    assert rows(data, "SELECT base_seq FROM checkpoint") == [(base,)]
    assert "Nothing is old enough" in move(data, "2001-01-01", folder)
    assert "Nothing is old enough" in move(data, 0, folder.with_name("other"))
    assert "add --archive" in moorage("replay", "--data", data, "--at", base - 1, status=2)
    assert "the ledger ends at" in move(data, day.state.seq + 2, folder, status=2)


def test_the_history_in_an_archive_is_the_one_that_claim_api_told(day, whole, data, folder):
    async def compare(target):
        async with EmbeddedFile(whole / "moorage.db", "read") as file:
            told = await history(History(file.database), target._asdict(), day.state.seq, None)
        async with sources.open_recording(None, None, None, "", folder) as recording:
            assert await recorded_history.answer(recording, target, END, 200) == told
        return told["steps"]

    for before in day.state.seq // 2, day.state.seq + 1:
        move(data, before, folder)
    keys = sorted({event.key for record in day.records[1:] for event in record.events})
    devices = [Key("Device", "", name) for name in ("gpu-01/gpu-0", "gpu-3")]
    targets = [*random.Random(1).sample(keys, 25), Key("Node", "", "gpu-01"), *devices]
    steps = [step for target in targets for step in anyio.run(compare, target)]
    assert any(step.cause for step in steps)
    assert any("placed on gpu-01 with" in step.summary for step in steps)


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("owner", "step"),
    [
        (archiving, "_read_back"),
        (sqlite._Log, "save_base"),
        (sqlite._Log, "cut"),
        (pruning, "raise_base"),
        (pruning, "prune_some"),
    ],
)
@pytest.mark.parametrize("then", [60, 100, 140])
def test_a_run_that_ends_before_any_step_can_be_followed_by_any_other(
    day, whole, data, folder, owner, step, then, monkeypatch
):
    async def killed(*_):
        raise Killed

    move(data, 40, folder)
    with monkeypatch.context() as patched:
        patched.setattr(owner, step, killed)
        with pytest.raises(Killed):
            move(data, 100, folder)
    check_nothing_is_lost(day, data, folder)
    move(data, then, folder)
    check_nothing_is_lost(day, data, folder)
    assert listed(data, [140]) == listed(whole, [140])
    assert sorted(folder.iterdir()) == list(sources.archived_files(folder).values())


@pytest.mark.parametrize("damage", ["a record is altered", "the end is cut off"])
def test_nothing_is_removed_if_the_file_is_not_read_back_as_the_ledger_has_it(
    day, data, folder, damage, monkeypatch
):
    async def badly(recording, file, *range_, **options):
        written = await write(recording, file, *range_, **options)
        if damage == "the end is cut off":
            file.write_bytes(file.read_bytes()[:-20])
        else:
            ledgers.write(file, [value.replace(b"gpu-01", b"gpu-09") for _, value in lines(file)])
        return written

    write = exporting.write
    monkeypatch.setattr(exporting, "write", badly)
    move(data, 100, folder, status=2)
    assert rows(data, "SELECT count(*) FROM ledger") == [(len(day.records),)]
    assert not list(folder.iterdir())


@pytest.mark.parametrize("size", [20, 60, 400])
@pytest.mark.parametrize("is_cut", [False, True])
def test_the_folder_of_another_cell_is_refused_and_left_alone(data, folder, tmp_path, size, is_cut):
    (other := Core()).wait(100_000)
    for number in range(size):
        other.create(objects.manifest("ConfigMap", f"m{number}"))
    move(cell_of(other.records, tmp_path), size, folder)
    if is_cut:
        move(data, 50, tmp_path / "own")
    before = sorted(folder.iterdir()), rows(data, "SELECT count(*) FROM ledger")
    move(data, 100, folder, status=2)
    assert (sorted(folder.iterdir()), rows(data, "SELECT count(*) FROM ledger")) == before
    moorage("replay", "--data", data, "--archive", folder, "--verify", status=2)


def test_a_missing_file_is_named_and_the_oldest_may_be_dropped(data, folder):
    for before in 40, 80, 120:
        move(data, before, folder)
    (_, first), ((low, high), second), _ = sources.archived_files(folder).items()
    second.unlink()
    verify = "replay", "--data", data, "--archive", folder, "--verify"
    assert f"lacks events {low} to {high}" in moorage(*verify, status=2)
    first.unlink()
    assert "come out as recorded" in moorage(*verify)


@pytest.mark.parametrize("then", [1, 100, 140])
def test_a_lost_base_is_named_and_made_again_from_the_archive(day, data, folder, then):
    move(data, 100, folder)
    with closing(sqlite3.connect(data / "moorage.db")) as connection, connection:
        connection.execute("UPDATE bases SET part = x'00' WHERE number = 1")
    assert "damaged" in moorage("rebuild", "--data", data, status=2)
    assert "base is lost" in move(data, then, folder.with_name("empty"), status=2)
    assert "made anew" in move(data, then, folder)
    moorage("rebuild", "--data", data)
    check_nothing_is_lost(day, data, folder)


def test_other_files_in_the_folder_are_left_alone_and_its_own_are_guarded(data, folder, tmp_path):
    folder.mkdir()
    (mine := folder / "dump.unverified.sql").touch()
    move(data, 100, folder)
    (file,) = sources.archived_files(folder).values()
    assert mine.exists()
    assert "part of an archive" in moorage("export", "--data", data, "--file", file, status=2)

    (shared := tmp_path / "shared").mkdir()
    moorage("export", "--archive", folder, "--redact", "--file", shared / file.name)
    assert "is redacted" in move(data, 140, shared, status=2)
    assert "a new archive begins" in move(data, 140, tmp_path / "mistyped")
    assert "move the files in between" in move(data, 150, folder, status=2)


def test_a_snapshot_and_ranges_are_imported_with_their_seqs_and_uids(day, whole, data, folder):
    for before in 40, 80, day.state.seq + 1:
        move(data, before, folder)
    _, second, third = sources.archived_files(folder).values()
    moorage("export", "--data", data, "--file", snapshot := data / "snapshot")
    for name, files in {"of-ranges": [second, second, third], "of-one": [snapshot]}.items():
        for file in files:
            moorage("import", "--data", copy := data / name, "--file", file)
        moorage("rebuild", "--data", copy)
        assert listed(copy, [day.state.seq]) == listed(whole, [day.state.seq])
        assert "Up to seq" in moorage("replay", "--data", copy, "--verify")
        check_nothing_is_lost(day, copy, folder)


def test_a_redacted_file_says_so_and_is_not_replaced_in_silence(data, tmp_path):
    export = "export", "--data", data, "--file", tmp_path / "file"
    assert ", redacted: " in moorage(*export, "--redact")
    assert "is redacted" in moorage("import", "--data", tmp_path / "copy", *export[3:])
    assert "was redacted, and now is not" in moorage(*export)
    assert "Warning" not in moorage(*export)


def test_a_stopped_cell_is_exported_from_a_disk_on_which_no_file_can_grow(day, data, tmp_path):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    command = [*MOORAGE, "export", "--data", data, "--file", "/dev/stdout"]
    done = subprocess.run(command, capture_output=True, preexec_fn=fill_the_disk)
    assert done.returncode == 0, done.stderr
    (tmp_path / "file").write_bytes(done.stdout)
    assert len(lines(tmp_path / "file")) == len(day.records)
