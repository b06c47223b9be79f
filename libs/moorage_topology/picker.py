"""Which of a NUMA node's free CPUs a claim gets.

In order: as many whole cores as possible; then the fewest cache groups; then the best fit, which
leaves whole cores and whole caches for later claims. Ties go to the lowest CPU id.
"""

from collections.abc import Iterable, Set

from msgspec import Struct

Cpus = frozenset[int]


class _Cache(Struct):
    whole: list[Cpus] = []  # cores with every thread free
    broken: list[Cpus] = []  # the free threads of the other cores

    @property
    def in_whole_cores(self) -> int:
        return sum(map(len, self.whole))

    @property
    def free(self) -> int:
        return self.in_whole_cores + sum(map(len, self.broken))


def pick_cpus(
    count: int, free: Set[int], cores: Iterable[Cpus], caches: Iterable[Cpus]
) -> Cpus | None:
    """Return `count` of the free CPUs, or None if there are too few.

    A CPU that is in none of the cores counts as a core of its own.
    """
    if count > len(free):
        return None
    chosen = _choose_caches(count, _free_caches(free, cores, caches))
    whole = [core for cache in chosen for core in cache.whole]
    spare = [threads for cache in chosen for threads in cache.broken]
    picked: set[int] = set()
    for core in sorted(whole, key=len, reverse=True):
        if len(picked) + len(core) <= count:
            picked |= core
    unbroken = [core for core in whole if not core <= picked]
    while (missing := count - len(picked)) > 0:
        source = spare or unbroken
        threads = min(source, key=lambda free: (len(free) < missing, abs(len(free) - missing)))
        source.remove(threads)
        picked.update(sorted(threads)[:missing])
    return frozenset(picked)


def _free_caches(free: Set[int], cores: Iterable[Cpus], caches: Iterable[Cpus]) -> list[_Cache]:
    """Return the free CPUs by cache and core, both in the order of their lowest free CPU."""
    core_of = {cpu: core for core in cores for cpu in core}
    cache_of = {cpu: cache for cache in caches for cpu in cache}
    found: dict[Cpus | None, _Cache] = {}
    for cpu in sorted(free):
        core = core_of.get(cpu) or frozenset([cpu])
        threads = core.intersection(free) if len(core) > 1 else core
        if cpu == min(threads):
            cache = found.setdefault(cache_of.get(cpu), _Cache())
            (cache.whole if threads == core else cache.broken).append(threads)
    return list(found.values())


def _choose_caches(count: int, caches: list[_Cache]) -> list[_Cache]:
    sizes = [len(core) for cache in caches for core in cache.whole]
    in_whole_cores = min(sum(sizes), count - count % min(sizes, default=1))
    chosen = []
    while count > 0:
        odd = count - max(0, in_whole_cores)
        enough = [c for c in caches if c.free >= count and c.in_whole_cores >= in_whole_cores]
        if enough:
            # False sorts first: a cache whose stray threads cover the odd CPUs breaks no core.
            best = min(enough, key=lambda c: (c.free - c.in_whole_cores < odd, c.free))
        else:
            best = max(caches, key=lambda c: (c.in_whole_cores, c.free))
        caches.remove(best)
        chosen.append(best)
        in_whole_cores -= best.in_whole_cores
        # Stray threads cannot stand in for whole cores that other caches still have.
        count = max(count - best.free, in_whole_cores)
    return chosen
