"""A division that is kept up step by step gives what plain arithmetic gives."""

import random
from fractions import Fraction

import pytest

from moorage_solver.queues.division import Division


def by_rounds(claims, total):
    parts, unsatisfied = (
        dict.fromkeys(claims, 0),
        {n for n, (_, weight) in claims.items() if weight},
    )
    while unsatisfied:
        level = Fraction(total, sum(claims[name][1] for name in unsatisfied))
        satisfied = {name for name in unsatisfied if claims[name][0] <= level * claims[name][1]}
        if not satisfied:
            return parts | {name: int(level * claims[name][1]) for name in unsatisfied}
        parts |= {name: claims[name][0] for name in satisfied}
        total, unsatisfied = total - sum(claims[n][0] for n in satisfied), unsatisfied - satisfied
    return parts


@pytest.mark.parametrize("seed", range(20))
def test_parts_do_not_depend_on_what_was_asked_before(seed):
    rng, division, claims = random.Random(seed), Division(), {}
    for _ in range(200):
        name = rng.choice("abcdefg")
        claims[name] = rng.choice([0, 10, rng.randrange(100)]), rng.randrange(4)
        division.put(name, *claims[name])
        total = rng.randrange(200)
        if rng.random() < 0.6:
            assert {each: division.part(each, total) for each in claims} == by_rounds(claims, total)
