"""The story in docs/replay.md, run as it is written."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.infra import kubernetes
from tests.support.data import ROOT

MARK = "--- next block ---"


def test_the_commands_run_and_print_what_the_page_shows(tmp_path):
    story = (ROOT / "docs/replay.md").read_text().partition("\n## Commands")[0]
    blocks = re.findall(r"```sh\n(.*?)```\n(?:```\n(.*?)```)?", story, re.DOTALL)
    script = "set -euo pipefail\n" + f"echo '{MARK}'\n".join(commands for commands, _ in blocks)
    for folder in ("services", "deploy"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    path = os.pathsep.join(
        [
            str(Path(sys.executable).parent),
            str(kubernetes.program("kubectl").parent),
            os.environ["PATH"],
        ]
    )
    environment = os.environ | {"PATH": path, "HOME": str(tmp_path)}

    with (tmp_path / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-c", script],
            cwd=tmp_path,
            env=environment,
            stdout=output,
            start_new_session=True,
        )
        try:
            assert shell.wait() == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)

    printed = (tmp_path / "output").read_text().split(MARK)
    for (_, shown), actual in zip(blocks, printed, strict=True):
        for line in shown.splitlines():
            assert line.strip() in actual
    assert re.search(r"Longest wait .* 0\.0 s\n", printed[-2])
