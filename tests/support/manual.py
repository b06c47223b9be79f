"""Runs a page of the manual in one shell, as a reader would paste it.

    ```sh                    is run, and must succeed. A line may end with `# exits with N`
    ```text                  is output of the commands before it. Its lines must be printed in this
                             order, with any spacing, and `…` stands for any text
    ```yaml or ```python     is saved under the file name in its first line, which is a comment
    <!-- not run: WHY -->    on the line before a block leaves that block out

Any other block is a mistake, so that none goes unchecked by accident.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tests.support.data import ROOT

_BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)? *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.M)
_MARK = "--- end of block ---"
_HANG_SECONDS = 240

ON_A_CLUSTER = [f"docs/how-to/{name}.md" for name in ("observing", "allocating", "uninstalling")]
ELSEWHERE = [
    page
    for pattern in ("README.md", "docs/tutorial/*.md", "docs/how-to/*.md")
    for path in sorted(ROOT.glob(pattern))
    if (page := str(path.relative_to(ROOT))) not in ON_A_CLUSTER and "```" in path.read_text()
]


class Step(NamedTuple):
    commands: str
    shown: list[str]


def steps(text):
    found = []
    for is_left_out, language, body in _BLOCK.findall(text):
        if is_left_out:
            continue
        if language == "sh":
            checked = re.sub(
                r" +# exits with (\d+)$", r" && exit 99 || [ $? = \1 ]", body, flags=re.M
            )
            found.append(Step(checked, []))
        elif language == "text":
            found[-1].shown.extend(line for line in body.splitlines() if line.strip(" …"))
        else:
            name = re.match(r"# ([-\w]+\.(?:yaml|py))\n", body)
            assert name, f"this block is not run, and the page does not say why:\n{body}"
            found.append(Step(f"cat > {name[1]} <<'END_OF_FILE'\n{body}END_OF_FILE\n", []))
    return found


def first_missing(shown, printed):
    lines = (" ".join(line.split()) for line in printed.splitlines())
    for wanted in shown:
        pattern = ".*".join(map(re.escape, " ".join(wanted.split()).split("…")))
        if not any(re.fullmatch(pattern, line) for line in lines):
            return wanted
    return None


def follow(page, home, programs):
    """Paste the page twice into one shell, in a stand-in for a clone, and compare the output."""
    twice = 2 * steps((ROOT / page).read_text())
    assert twice
    script = "set -euo pipefail\n" + "".join(f"{step.commands}echo '{_MARK}'\n" for step in twice)
    script += (
        'for job in $(jobs -pr); do echo "the page leaves a process running" >&2; exit 1; done'
    )
    clone = Path(tempfile.mkdtemp(dir=home))
    for name, target in [("services", ROOT / "services"), ("deploy", ROOT / "deploy")]:
        (clone / name).symlink_to(target)
    (clone / ".venv").symlink_to(sys.prefix)
    folders = [Path(sys.executable).parent, *(program.parent for program in programs)]
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "HOME": str(home), "TMPDIR": str(clone)}

    output, errors = clone / "stdout", clone / "stderr"
    with output.open("w") as stdout, errors.open("w") as stderr:
        shell = subprocess.Popen(
            ["bash", "-c", script],
            cwd=clone,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
        try:
            with suppress(subprocess.TimeoutExpired):
                shell.wait(_HANG_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)

    printed = output.read_text().split(f"{_MARK}\n")
    last = twice[min(len(printed), len(twice)) - 1].commands
    assert shell.wait() == 0, (
        f"{page} stopped in\n{last}\n{printed[-1]}{errors.read_text()[-3000:]}"
    )
    for step, actual in zip(twice, printed[:-1], strict=True):
        missing = first_missing(step.shown, actual)
        assert missing is None, f"{page} shows\n{missing}\nbut\n{step.commands}printed\n{actual}"
