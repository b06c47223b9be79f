"""Runs `moorage archive` beside a cell that is serving, to its end or until a SIGKILL."""

import subprocess
from contextlib import suppress

from tests.infra.processes import Process, until

UNREACHABLE = 3  # its exit status while a broker is away
# It is killed up to this long after it has begun a file, or has given one its name.
LATEST_KILL_SECONDS = 0.4


def archive(rig, before):
    def is_done():
        done = subprocess.run(_command(rig, before), capture_output=True, text=True)
        assert done.returncode in (0, UNREACHABLE), f"archive failed: {done.stderr}"
        return done.returncode == 0

    until(is_done, "the archive", 180)


def kill_archiver(rig, before, random):
    """Leave an archive half done. The next run, or the replay at the end, must cope with that."""
    files, awaited = set(rig.archive.iterdir()), random.choice(["*", "[0-9]*.zst"])
    delay = random.uniform(0, LATEST_KILL_SECONDS)
    with Process(_command(rig, before), rig.folder / "archiver.log") as archiver:
        child = archiver.child
        until(
            lambda: child.poll() is not None or set(rig.archive.glob(awaited)) - files,
            "the archiver to write",
            180,
        )
        with suppress(subprocess.TimeoutExpired):
            child.wait(delay)
        archiver.kill()
    assert child.returncode <= 0 or child.returncode == UNREACHABLE, archiver.tail()
    if child.returncode >= 0:
        return "it had ended"
    left = sorted(file.name for file in set(rig.archive.iterdir()) - files)
    return f"it left {' and '.join(left) or 'no file'}"


def _command(rig, before):
    return rig.command("archive", "--before", before, "--to", rig.archive)
