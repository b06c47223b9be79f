"""`moorage replay` on files."""

import json
from contextlib import suppress

import msgspec
import pytest
import zstandard

from moorage_ledger.decide import RULES
from moorage_schemas.causes.sentences import SENTENCES
from moorage_schemas.events import PodPlaced
from tests.support import ledgers, objects
from tests.support.core import Core
from tests.support.ledgers import moorage


@pytest.fixture(scope="module")
def core():
    """Under `spread` two small pods take a GPU on each node, and a large one must wait a minute."""
    fleet = objects.device_class(), objects.gpus("node-1", 2), objects.gpus("node-2", 2)
    core = Core(*fleet, objects.template(), objects.template("two", 2), policy="spread")
    for pod in (
        objects.pod("a", "one-gpu"),
        objects.pod("b", "one-gpu"),
        objects.pod("large", "two"),
    ):
        core.create(pod)
    core.wait(60)
    core.delete("Pod", "a")
    core.wait(40)
    core.finish("large")
    return core


def altered(core, old, new, rules=RULES):
    """The records, with the first placement changed."""
    records = [msgspec.json.encode(record) for record in core.records]
    index = next(
        i for i, record in enumerate(core.records) if isinstance(record.events[-1], PodPlaced)
    )
    assert old in records[index]
    records[index] = (
        records[index].replace(old, new).replace(b'"rules":%d' % RULES, b'"rules":%d' % rules)
    )
    return records[: index + 1]


def test_verify_stops_at_an_altered_decision_and_shows_both_sides(core, tmp_path):
    file = ledgers.write(tmp_path / "ledger", altered(core, b'"gpu-0"', b'"gpu-1"'))
    told = moorage("replay", "--file", file, "--verify", status=1)
    assert "(reconcile Pod default/a, from system:allocator) comes out differently" in told
    sides = [line.replace(" ", "") for line in told.splitlines() if '"device"' in line]
    assert sides == ['-"device":"gpu-1",', '+"device":"gpu-0",']


def under_rules(records, rules):
    decoded = [r if isinstance(r, bytes) else msgspec.json.encode(r) for r in records]
    return [msgspec.json.encode(json.loads(record) | {"rules": rules}) for record in decoded]


def test_an_earlier_releases_decision_passes_only_if_it_keeps_the_invariants(core, tmp_path):
    file = ledgers.write(tmp_path / "ledger", under_rules(altered(core, b'"gpu-0"', b'"gpu-1"'), 1))
    assert "1 do not, and were made by another release" in moorage(
        "replay", "--file", file, "--verify"
    )
    ledgers.write(file, under_rules(altered(core, b'"gpu-0"', b'"gpu-9"'), 1))
    assert "no slice publishes it" in moorage("replay", "--file", file, "--verify", status=1)


@pytest.mark.parametrize("rules", [0, RULES - 1, RULES + 1])
def test_a_decision_that_is_altered_together_with_its_rules_fails(core, rules, tmp_path):
    file = ledgers.write(tmp_path / "ledger", altered(core, b'"gpu-0"', b'"gpu-1"', rules=rules))
    assert f"it claims rules {rules}" in moorage("replay", "--file", file, "--verify", status=1)


def test_a_release_that_only_rewords_verifies_every_decision(core, tmp_path, monkeypatch):
    file = ledgers.write(tmp_path / "ledger", core.records)
    for code, sentence in SENTENCES.items():
        monkeypatch.setitem(SENTENCES, code, f"Now hear this: {sentence}")
    assert "do not" not in moorage("replay", "--file", file, "--verify")


def test_a_ledger_that_names_an_unknown_policy_opens(core, tmp_path):
    first, *rest = map(msgspec.json.encode, core.records)
    renamed = first.replace(b'"policy":"spread"', b'"policy":"from-a-later-release"')
    assert renamed != first
    file = ledgers.write(tmp_path / "ledger", [renamed, *rest])
    assert "gpu-0" in moorage("replay", "--file", file, "-o", "json")
    assert "names the policy from-a-later-release" in moorage(
        "replay", "--file", file, "--verify", status=1
    )


def test_another_policy_is_compared_with_the_recorded_one(core, tmp_path):
    file = ledgers.write(tmp_path / "ledger", core.records)
    compared = json.loads(moorage("replay", "--file", file, "--policy", "pack", "-o", "json"))
    figures = [
        (each["placed"], each["longestWaitSeconds"], each["meanStrandedDevices"])
        for each in compared.values()
    ]
    assert figures == [(3, 60, 1.2), (3, 0, 0)]
    same = json.loads(moorage("replay", "--file", file, "--policy", "spread", "-o", "json"))
    assert same["recorded"] == same["whatIf"]


@pytest.mark.parametrize(
    ("at", "waiting"), [("2027-01-15T08:00:59Z", 1), ("2027-01-15T09:01:00+01:00", 0)]
)
def test_the_state_at_a_time(core, tmp_path, at, waiting):
    file = ledgers.write(tmp_path / "ledger", core.records)
    assert moorage("replay", "--file", file, "--at", at).count("Waiting") == waiting


def test_the_state_at_every_seq_ends_with_that_event(core, tmp_path):
    file = ledgers.write(tmp_path / "ledger", core.records)
    for seq in (2, 9, 10, core.state.seq):
        assert moorage("replay", "--file", file, "--at", seq).startswith(f"At seq {seq} ")
    assert f"ends at seq {core.state.seq}" in moorage(
        "replay", "--file", file, "--at", 999, status=2
    )


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (
            lambda lines: [*lines[:4], lines[4].replace(b"admin", b"other"), *lines[5:]],
            "line 5: the checksum",
        ),
        (lambda lines: lines[:6] + lines[7:], "line 7: the checksum"),
        (lambda lines: lines[:9], "line 10: the file is cut short"),
        (lambda lines: [*lines[:9], lines[9][:40]], "line 10: the file is cut short"),
        (lambda lines: [lines[0].replace(b'"format":1', b'"format":2'), *lines[1:]], "of format 2"),
        (lambda lines: lines + lines, "more after the end"),
        (lambda lines: [b"apiVersion: v1\n"], "is not a ledger"),
    ],
)
def test_a_spoilt_file_is_refused_at_the_place(core, tmp_path, spoil, complaint):
    file = ledgers.write(tmp_path / "ledger", core.records)
    lines = zstandard.open(file).read().splitlines(keepends=True)
    file.write_bytes(zstandard.compress(b"".join(spoil(lines))))
    assert complaint in moorage("replay", "--file", file, status=2)


def test_a_file_that_was_unpacked_and_saved_on_windows_still_reads(core, tmp_path):
    file = ledgers.write(tmp_path / "ledger", core.records)
    before = moorage("replay", "--file", file)
    file.write_bytes(b"\xef\xbb\xbf" + zstandard.open(file).read().replace(b"\n", b"\r\n"))
    assert moorage("replay", "--file", file) == before


def test_a_compressed_file_that_is_cut_or_damaged_anywhere_is_refused(core, tmp_path):
    file = ledgers.write(tmp_path / "ledger", core.records)
    whole, text = file.read_bytes(), zstandard.open(file).read()
    for place in range(20, len(whole) - 8, 97):
        for data in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :],
        ):
            file.write_bytes(data)
            with suppress(zstandard.ZstdError):
                if zstandard.open(file).read() == text:
                    continue  # a few bits of the format carry nothing
            assert str(file) in moorage("replay", "--file", file, status=2)


def test_a_ledger_verifies_after_the_clock_was_set_back(tmp_path):
    core = Core(objects.node("before"))
    core.time -= 3_600_000
    core.create(objects.node("after"))
    file = ledgers.write(tmp_path / "ledger", core.records)
    assert f"{len(core.records)} come out as recorded" in moorage(
        "replay", "--file", file, "--verify"
    )
