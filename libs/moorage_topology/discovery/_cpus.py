"""CPUs from sysfs: which are online, and how they group into cores, caches and packages."""

import re
from collections.abc import Callable, Iterator

from msgspec import Struct

from moorage_topology.cpuset import MAX_ID, format_cpuset, parse_cpuset
from moorage_topology.discovery._files import Files
from moorage_topology.zones import ZoneType

CPU_DIR = "sys/devices/system/cpu"

# Favoured cores of one type differ by a few percent; types differ by a fifth or more.
_EFFICIENCY_BELOW_PERCENT = 85

Cpus = frozenset[int]


class Group(Struct, frozen=True):
    """A set of CPUs that is to become a zone, such as a core or a package."""

    type: ZoneType
    name: str
    cpus: Cpus
    attributes: dict[str, str] = {}


class _Cache(Struct, frozen=True):
    level: int
    label: str  # l1d, l1i, l2...
    size: str | None
    folder: str


def online_cpus(files: Files) -> Cpus:
    """Return the CPUs that are online, by the best source that the machine has."""
    present = frozenset(cpu for cpu in files.numbered(CPU_DIR, "cpu") if cpu <= MAX_ID)
    listed = files.parsed(f"{CPU_DIR}/online", parse_cpuset)
    if not listed:
        files.warn("missing or empty, so each CPU is asked", f"{CPU_DIR}/online")
        listed = present or _cpus_in_cpuinfo(files)
    if present and listed - present:
        files.warn(f"CPUs {format_cpuset(listed - present)} are online but absent, so left out")
        listed &= present
    return frozenset(cpu for cpu in listed if files.text(f"{CPU_DIR}/cpu{cpu}/online") != "0")


def _cpus_in_cpuinfo(files: Files) -> Cpus:
    text = files.text("proc/cpuinfo") or ""
    return frozenset(map(int, re.findall(r"(?m)^processor\s*:\s*([0-9]{1,3})\s*$", text)))


def cpu_groups(files: Files, online: Cpus) -> list[Group]:
    """Return the packages, dies, clusters, cache groups and cores of these CPUs."""
    # `core_id` can repeat within a package, so only the sibling lists say what a core is.
    cores, alone = _partition(files, online, _siblings(files, "thread_siblings", "core_cpus"))
    if alone:
        files.warn(f"CPUs {format_cpuset(alone)} name no thread siblings, so each counts as a core")
    cores = sorted([*cores, *(frozenset([cpu]) for cpu in alone)], key=min)
    caches = {core: list(_caches(files, min(core))) for core in cores}
    packages = _packages(files, online)

    groups = [Group(ZoneType.PACKAGE, f"package-{n}", cpus) for n, cpus in packages.items()]
    for kind, stem in (ZoneType.DIE, "die"), (ZoneType.CLUSTER, "cluster"):
        found, _ = _partition(files, online, _siblings(files, f"{stem}_cpus"))
        # A kernel that knows of no such level repeats the core or the package.
        real = [
            cpus
            for cpus in found
            if not any(cpus <= core for core in cores)
            and not any(cpus >= package for package in packages.values())
        ]
        groups += [Group(kind, f"{stem}-{n}", cpus) for n, cpus in enumerate(real)]
    groups += _cache_groups(files, online, caches)

    types = _core_types(files, cores)
    for n, core in enumerate(cores):
        attributes = {f"{c.label}-cache": c.size for c in caches[core] if c.size and c.level < 3}
        if core in types:
            attributes["core-type"] = types[core]
        groups.append(Group(ZoneType.CORE, f"core-{n}", core, attributes))
    return groups


def _siblings(files: Files, *stems: str) -> Callable[[int], Cpus | None]:
    def read(cpu: int) -> Cpus | None:
        paths = (f"{CPU_DIR}/cpu{cpu}/topology/{stem}" for stem in stems)
        return next(filter(None, (files.cpus(f"{path}_list", path) for path in paths)), None)

    return read


def _partition(
    files: Files, online: Cpus, siblings: Callable[[int], Cpus | None]
) -> tuple[list[Cpus], Cpus]:
    """Return disjoint groups, and the CPUs in none. One member speaks for each group."""
    groups = []
    left = set(online)
    for cpu in sorted(online):
        if cpu not in left or not (named := siblings(cpu)):
            continue
        if cpu not in named or not (named & online) <= left:
            files.warn("contradicts its siblings about what they share", f"{CPU_DIR}/cpu{cpu}")
        group = (named & left) if cpu in named else frozenset([cpu])
        groups.append(group)
        left -= group
    return sorted(groups, key=min), frozenset(left)


def _packages(files: Files, online: Cpus) -> dict[int, Cpus]:
    def package_id(cpu: int) -> int:
        found = files.integer(f"{CPU_DIR}/cpu{cpu}/topology/physical_package_id")
        return -1 if found is None else found

    groups, left = _partition(files, online, _siblings(files, "package_cpus", "core_siblings"))
    ids = [package_id(min(group)) for group in groups]
    for cpu in sorted(left):
        own = package_id(cpu)
        if own < 0:
            files.warn("its package is unknown", f"{CPU_DIR}/cpu{cpu}")
        if own in ids:
            groups[ids.index(own)] |= {cpu}
        else:
            ids.append(own)
            groups.append(frozenset([cpu]))
    if min(ids) < 0 or len(set(ids)) < len(ids):
        return dict(enumerate(sorted(groups, key=min)))
    return dict(zip(ids, groups, strict=True))


def _caches(files: Files, cpu: int) -> Iterator[_Cache]:
    for index in files.numbered(f"{CPU_DIR}/cpu{cpu}/cache", "index"):
        folder = f"{CPU_DIR}/cpu{cpu}/cache/index{index}"
        if level := files.integer(f"{folder}/level"):
            side = {"Data": "d", "Instruction": "i"}.get(files.text(f"{folder}/type") or "", "")
            size = re.fullmatch(r"([0-9]{1,12}[KMG])B?", files.text(f"{folder}/size") or "")
            yield _Cache(level, f"l{level}{side}", f"{size[1]}i" if size else None, folder)


def _cache_groups(files: Files, online: Cpus, caches: dict[Cpus, list[_Cache]]) -> list[Group]:
    """Return the CPUs behind each L3 cache or, on a machine that has none, each shared L2."""
    level = 3 if any(c.level == 3 for found in caches.values() for c in found) else 2
    last = {
        cpu: cache
        for core, found in caches.items()
        for cache in found
        if cache.level == level and not cache.label.endswith("i")
        for cpu in core
    }
    if not last:
        files.warn("no caches are described", CPU_DIR)

    def sharers(cpu: int) -> Cpus | None:
        if cpu not in last:
            return None
        stem = f"{last[cpu].folder}/shared_cpu"
        return files.cpus(f"{stem}_list", f"{stem}_map")

    found, _ = _partition(files, online, sharers)
    if level == 2 and all(cpus in caches for cpus in found):
        return []
    groups = []
    for n, cpus in enumerate(found):
        size = last[min(cpus & last.keys())].size
        attributes = {"level": str(level)} | ({"size": size} if size else {})
        groups.append(Group(ZoneType.CACHE_GROUP, f"cache-{n}", cpus, attributes))
    return groups


def _core_types(files: Files, cores: list[Cpus]) -> dict[Cpus, str]:
    """Return each core's type, or nothing unless there are both fast and slow cores."""
    slow = [
        core
        for pmu in ("cpu_atom", "cpu_lowpower")
        if (cpus := files.parsed(f"sys/devices/{pmu}/cpus", parse_cpuset))
        for core in cores
        if core <= cpus
    ]
    for measure in "cpu_capacity", "cpufreq/cpuinfo_max_freq":
        if slow:
            break
        speeds = {core: files.integer(f"{CPU_DIR}/cpu{min(core)}/{measure}") for core in cores}
        bar = max(speed or 0 for speed in speeds.values()) * _EFFICIENCY_BELOW_PERCENT // 100
        slow = [core for core, speed in speeds.items() if speed and speed < bar]
    if len(slow) in (0, len(cores)):
        return {}
    return dict.fromkeys(cores, "performance") | dict.fromkeys(slow, "efficiency")
