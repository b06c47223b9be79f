"""Trees as other discovery services write them, and the offer."""

import re

import pytest

from moorage_topology.discovery.offer import (
    Reservation,
    misfits,
    parse_reserved_memory,
    reserve,
    with_offer,
)
from moorage_topology.discovery.sysfs import discover
from moorage_topology.machine import UnusableTree, machine_of
from moorage_topology.zones import Cost, Resource, Tree, Zone
from tests.support.sysfs import GIB, Sysfs


def zone(name, kind="NUMANode", parent="", cpus=None, costs=(), **resources):
    attributes = {} if cpus is None else {"cpu-ids": cpus}
    return Zone(
        name, kind, parent, costs, attributes, tuple(Resource(*r) for r in resources.items())
    )


def test_sockets_and_cores_alone_make_one_numa_node():
    zones = (
        zone("socket0", "socket", "root", memory="8Gi"),
        zone("core0", "core", "socket0", "0,2", cpu="2"),
        zone("core1", "core", "socket0", "1,3", cpu="2000m"),
    )
    machine = machine_of(Tree(zones))
    assert [node.supply.offered for node in machine.numa] == [{"cpu": 4, "memory": 8 * GIB}]
    assert machine.cores == ({0, 2}, {1, 3})


def test_amounts_that_parents_repeat_are_counted_once():
    zones = (
        zone("p", "Package", memory="3Gi"),
        zone("node-0", parent="p", cpus="0", memory="1Gi"),
        zone("node-1", parent="p", cpus="1", memory="2Gi"),
    )
    assert machine_of(Tree(zones)).supply.capacity == {"cpu": 2, "memory": 3 * GIB}


SOUND = zone("node-0", cpus="0-1")


@pytest.mark.parametrize(
    ("zones", "reason"),
    [
        ([], "the tree has 0 zones"),
        ([SOUND, SOUND], "two zones are called 'node-0'"),
        ([zone("", cpus="0")], "name is empty"),
        ([zone("node-0", memory="1Gi")], "no zone has cpu-ids"),
        ([zone("node-0", cpu="4")], "it has 4 CPUs, but its cpu-ids name 0"),
        ([zone("node-0", cpus="0-x")], "cpu-ids: '0-x' is not a list"),
        ([zone("node-0", cpus="0-999999999")], "above the highest id"),
        ([zone("node-0", cpus="0", memory="lots")], "memory: 'lots' is not a quantity"),
        ([zone("node-0", cpus="0", memory="-1")], "negative"),
        ([zone("node-0", cpus="0", parent="gone")], "its parent 'gone' is not in the tree"),
        ([SOUND, zone("a", "Die", "b"), zone("b", "Die", "a")], "form a loop"),
        ([SOUND, zone("node-1", cpus="1-2")], "CPU 1 is also in 'node-0'"),
        ([SOUND, zone("c", "Core", "node-0", "1-2")], "it lacks CPUs 2"),
        ([zone("left", cpus="0")], "must end in an id"),
        ([SOUND, zone("numa0", cpus="2")], "an id of its own"),
        ([zone("node-0", cpus="0", costs=(Cost("node-7", 20),))], "a cost to 'node-7'"),
        ([SOUND, zone("gpu", "PCIDevice")], "must be its own address"),
    ],
)
def test_an_unusable_tree_says_why(zones, reason):
    with pytest.raises(UnusableTree, match=re.escape(reason)):
        machine_of(Tree(tuple(zones)))


def test_a_reservation_cuts_the_offer_and_not_the_capacity(tmp_path):
    tree = discover(Sysfs(tmp_path, packages=2)).tree
    physical = machine_of(tree)
    machine = reserve(physical, Reservation(frozenset([0]), 2 * GIB, frozenset(range(6))))
    assert [node.supply.offered_cpus for node in machine.numa] == [{1, 4, 5}, {2, 3}]
    assert [node.supply.offered_memory for node in machine.numa] == [15 * GIB] * 2
    assert machine.supply.offered == {"cpu": 5, "memory": 30 * GIB}
    assert machine.supply.capacity == physical.supply.capacity
    assert machine_of(with_offer(tree, machine)) == machine


@pytest.mark.parametrize(
    ("reserved", "left"),
    [("4Gi", [0, 5, 8]), ("11Gi", [0, 0, 6]), ("99Gi", [0, 0, 0]), ("1=2Gi, 2=1Gi", [1, 6, 7])],
)
def test_reserved_memory_comes_from_nodes_with_cpus_first(reserved, left):
    zones = (
        zone("node-0", cpus="0", memory="1Gi"),
        zone("node-1", cpus="1", memory="8Gi"),
        zone("node-2", memory="8Gi"),
    )
    machine = reserve(machine_of(Tree(zones)), Reservation(memory=parse_reserved_memory(reserved)))
    assert [node.supply.offered_memory for node in machine.numa] == [n * GIB for n in left]
    assert machine.supply.offered_memory == sum(left) * GIB


def test_a_reservation_that_does_not_suit_the_machine_is_pointed_out():
    reservation = Reservation(frozenset(range(4)), {3: GIB})
    assert list(misfits(machine_of(Tree((SOUND,))), reservation)) == [
        "CPUs 2-3 are reserved but not online",
        "no CPU is left to offer",
        "1Gi of memory is reserved on NUMA node 3, which has 0",
    ]
