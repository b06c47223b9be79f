import random
from itertools import combinations, pairwise

import pytest

from moorage_topology.cpuset import format_cpuset, parse_cpuset, parse_mask
from moorage_topology.nrt import cpu_sets
from moorage_topology.picker import pick_cpus

CORES = cpu_sets("0-1;2-3;4-5;6-7;8-9;10-11")
CACHES = cpu_sets("0-3;4-7;8-11")


@pytest.mark.parametrize(
    ("count", "free", "picked"),
    [
        (2, "0-11", "0-1"),
        (4, "2-11", "4-7"),  # one cache, not the lowest ids
        (2, "0-7,10-11", "10-11"),  # whole caches stay whole
        (1, "0-1,4-6", "6"),  # whole cores stay whole
        (3, "0-6", "4-6"),
        (2, "0,2,4-7", "4-5"),  # a whole core, not two halves
        (6, "0-9", "0-3,8-9"),
        (3, "0,2,4,8", "0,2,4"),
        (0, "0-3", ""),
    ],
)
def test_picks(count, free, picked):
    assert format_cpuset(pick_cpus(count, parse_cpuset(free), CORES, CACHES)) == picked


def test_too_few_cpus():
    assert pick_cpus(3, {0, 1}, CORES, CACHES) is None


def test_cores_of_unequal_size_are_all_kept_whole():
    cores = cpu_sets("0-1;2-3;4;5")
    assert pick_cpus(3, set(range(6)), cores, ()) == {0, 1, 4}
    assert pick_cpus(2, {7, 8, 9}, (), ()) == {7, 8}


def test_no_other_choice_has_more_whole_cores_or_as_many_in_fewer_caches():
    def worth(cpus):
        return sum(core <= cpus for core in CORES), -sum(bool(cache & cpus) for cache in CACHES)

    rng = random.Random(1)
    for _ in range(400):
        free = rng.sample(range(12), rng.randint(1, 11))
        count = rng.randint(1, len(free))
        picked = pick_cpus(count, set(free), CORES, CACHES)
        assert len(picked) == count
        assert picked <= set(free)
        assert worth(picked) == max(worth(set(c)) for c in combinations(free, count)), (free, count)
        assert picked == pick_cpus(count, frozenset(free[::-1]), CORES[::-1], CACHES[::-1])


def test_any_shape_gives_exactly_as_many_cpus_as_asked():
    rng = random.Random(2)
    for _ in range(500):
        cores, caches = (
            [frozenset(range(a, b)) for a, b in pairwise(cuts)]
            for cuts in (sorted(rng.sample(range(25), n)) for n in (10, 4))
        )
        free = set(rng.sample(range(24), rng.randint(1, 24)))
        count = rng.randint(1, len(free))
        assert len(pick_cpus(count, free, cores, caches) & free) == count


def test_cpusets():
    assert format_cpuset(parse_cpuset(" 8, 0-2,3 ,10-11,\n")) == "0-3,8,10-11"
    assert parse_mask("00000001,00000006") == {1, 2, 32}


@pytest.mark.parametrize("text", ["a", "3-1", "-1", "1-", "0-8192", "1 2", "٣"])
def test_bad_cpusets(text):
    with pytest.raises(ValueError, match=r"not a list|backwards|highest id"):
        parse_cpuset(text)
