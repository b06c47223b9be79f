"""A command that a signal cuts short must not look to a script as if it had finished."""

import signal

import anyio
import pytest

from moorage_service.recording import FileRecording
from tests.support import dumps
from tests.support.data import ROOT

LEDGER = ROOT / "tests/released/e57a0e7/standalone.ledger"


async def interrupt(*_):
    signal.raise_signal(signal.SIGTERM)
    await anyio.sleep_forever()


@pytest.fixture
def data(tmp_path):
    assert dumps.run("import", "--file", LEDGER, "--data", tmp_path / "cell").exit_code == 0
    return tmp_path / "cell"


def assert_stopped(done):
    assert (done.exit_code, "stopped before the end" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    "words", [["replay"], ["replay", "--verify"], ["replay", "--policy", "spread"], ["usage"]]
)
def test_reading_a_ledger(monkeypatch, words):
    monkeypatch.setattr(FileRecording, "start", interrupt)
    assert_stopped(dumps.run(*words, "--file", LEDGER))


def test_an_import(monkeypatch, tmp_path):
    monkeypatch.setattr(FileRecording, "start", interrupt)
    assert_stopped(dumps.run("import", "--file", LEDGER, "--data", tmp_path))


def test_an_export(monkeypatch, data, tmp_path):
    monkeypatch.setattr("moorage_service.recording.LogRecording.start", interrupt)
    assert_stopped(dumps.run("export", "--data", data, "--file", tmp_path / "backup"))
    assert not (tmp_path / "backup").exists()


def test_a_rebuild(monkeypatch, data):
    monkeypatch.setattr("moorage_claim_api.projecting.bring_up_to_date", interrupt)
    assert_stopped(dumps.run("rebuild", "--data", data))
