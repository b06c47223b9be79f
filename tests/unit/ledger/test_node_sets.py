"""A packed set of nodes stays true while nodes come and go."""

import random

import pytest

from moorage_ledger.state.node_sets import NodeSets


@pytest.mark.parametrize("seed", range(20))
def test_a_set_has_its_nodes_that_remain_and_none_that_came_later(seed):
    dice, sets, packed = random.Random(seed), NodeSets(), []
    for seq in range(1, 300):
        name = f"n{dice.randrange(30)}"
        sets.replace(name, None if name in sets.numbers else seq)
        for _, names in packed:
            names.discard(name)
        chosen = {each for each in sets.numbers if dice.random() < 0.7}
        packed.append((sets.pack(chosen | {"unknown"}), chosen))
        stored, names = dice.choice(packed)
        assert sets.unpack(stored) == names


def test_a_whole_fleet_takes_two_numbers():
    sets = NodeSets()
    for index in range(5000):
        sets.replace(f"n{index}", 3 * index + 1)
    assert len(sets.pack(sets.numbers)) == 2
