"""The CDI hook that pins a container where there is no NRI: `hook.py FOLDER CLAIM CPUS MEMS`.

The runtime runs it as a script, so it imports nothing of Moorage. FOLDER has a file for each claim
of each container that was pinned. One may outlive its pod, and keeps its CPUs until it ends.
"""

import fcntl
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Holder(NamedTuple):
    claim: str
    pid: int
    birth: str  # tells the process from a later one with its pid
    cpus: list[int]
    mems: list[int]


def holders(folder: Path) -> Iterator[Holder]:
    """Yield the pinned containers that still run, and delete the files of the others."""
    for path in sorted(folder.glob("*.json")):
        with suppress(FileNotFoundError):
            holder = _read(path)
            if holder and _birth(holder.pid) == holder.birth:
                yield holder
            else:
                path.unlink()


def conflict(others: Iterable[Holder], cpus: Iterable[int]) -> str | None:
    for other in others:
        if both := set(cpus).intersection(other.cpus):
            return f"CPUs {listed(both)} still belong to the container with pid {other.pid}"
    return None


def listed(ids: Iterable[int]) -> str:
    return ",".join(map(str, sorted(ids)))


def pin(folder: Path, holder: Holder, cgroup: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        present = list(holders(folder))
        if why := conflict((each for each in present if each.claim != holder.claim), holder.cpus):
            raise ValueError(why)
        own = [holder, *(each for each in present if each.pid == holder.pid)]
        mems, cpus = {n for e in own for n in e.mems}, {n for e in own for n in e.cpus}
        for name, ids in (("cpuset.mems", mems), ("cpuset.cpus", cpus)):
            if ids:
                (cgroup / name).write_text(listed(ids))
        draft = folder / "draft"
        draft.write_text(json.dumps(holder))
        draft.replace(folder / f"{holder.claim}.{holder.pid}.json")


def _read(path: Path) -> Holder | None:
    try:
        return Holder(*json.loads(path.read_bytes()))
    except ValueError:  # not synced before a power cut, which ended its container too
        return None


def _birth(pid: int) -> str:
    """Return what tells a process from a later one with its pid, or "" if it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except (FileNotFoundError, ProcessLookupError):
        return ""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return "" if fields[0] == "Z" else f"{boot} {fields[19]}"


def _cgroup(pid: int, container: str) -> Path:
    lines = (line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines())
    paths = {name: path for _, names, path in lines for name in names.split(",")}
    version_1 = "cpuset" in paths
    path = paths["cpuset"] if version_1 else paths.get("", "")
    if container not in path:  # writing to it would pin others too
        raise ValueError("it has no cgroup of its own")
    cgroup = Path("/sys/fs/cgroup", "cpuset" if version_1 else "", path.lstrip("/"))
    if not (cgroup / "cpuset.cpus").exists():
        raise ValueError(f"the cpuset controller is not enabled in {cgroup}")
    return cgroup


def main(folder: str, claim: str, *lists: str) -> None:
    state = json.load(sys.stdin)
    cpus, mems = ([int(each) for each in text.split(",") if each] for text in lists)
    try:
        holder = Holder(claim, state["pid"], _birth(state["pid"]), cpus, mems)
        pin(Path(folder), holder, _cgroup(holder.pid, state["id"]))
    except (OSError, ValueError) as error:
        sys.exit(f"moorage: cannot pin the container: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
