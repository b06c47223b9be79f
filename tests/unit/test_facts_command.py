"""`moorage facts` on a file."""

import signal

import anyio
from click.testing import CliRunner

from moorage_cli.commands.facts import facts
from moorage_service.recording import FileRecording
from tests.support.data import ROOT

FILE = ["--file", str(ROOT / "tests/released/e57a0e7/standalone.ledger")]


def test_a_run_that_a_signal_cuts_short_does_not_pass_for_whole(monkeypatch):
    whole = FileRecording.records

    async def interrupted(self, progress):
        async for record in whole(self, progress):
            yield record
            if record.last_seq > 100:
                signal.raise_signal(signal.SIGTERM)
                await anyio.sleep_forever()

    monkeypatch.setattr(FileRecording, "records", interrupted)
    result = CliRunner().invoke(facts, FILE)
    assert (result.exit_code, "facts are missing" in result.stderr) == (1, True)
    assert "node-added" in result.stdout


def test_a_time_before_1970_gives_every_fact():
    whole, since = (
        CliRunner().invoke(facts, FILE + more) for more in ([], ["--since", "1960-01-01T00:00:00Z"])
    )
    assert (whole.exit_code, since.exit_code) == (0, 0)
    assert since.stdout == whole.stdout != ""
