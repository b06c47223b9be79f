"""What a process that a benchmark started has used so far."""

import os
import re
from pathlib import Path
from types import SimpleNamespace


def cpu_seconds(process):
    fields = Path(f"/proc/{process.child.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mebibytes(process):
    status = Path(f"/proc/{process.child.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def resident_mebibytes(process=None):
    """By default of this process."""
    status = Path(f"/proc/{process.child.pid if process else 'self'}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024


def child_with(word):
    """The child of this process that has the word in its command, or None."""
    for children in Path("/proc/self/task").glob("*/children"):
        for pid in children.read_text().split():
            if word in Path(f"/proc/{pid}/cmdline").read_text().split("\0"):
                return SimpleNamespace(child=SimpleNamespace(pid=int(pid)))
    return None
