"""Amounts and lengths of time for people."""

import pytest

from moorage_cli import output, status_tables
from moorage_ledger.usage.availability import Census
from moorage_schemas.quantity import nanos


@pytest.mark.parametrize(
    ("resource", "amount", "shown"),
    [
        ("memory", "24681184Ki", "23.5Gi"),
        ("memory", "0", "0"),
        ("hugepages-2Mi", "512Mi", "512Mi"),
        ("cpu", "1500m", "1.5"),
        ("cpu", "2k", "2000"),
    ],
)
def test_amounts(resource, amount, shown):
    assert output.amount(resource, nanos(amount)) == shown


def test_durations():
    shown = [output.duration(each) for each in (0, 2.44, 59.99, 5400, 90000)]
    assert shown == ["0s", "2.4s", "1m0s", "1h30m", "1d1h"]


def test_the_zones_of_many_nodes_are_summed(capsys):
    memory = "memory", nanos("256Gi"), nanos("64Gi")
    zones = [status_tables.Zone(f"n{n}", zone, *memory) for n in range(60) for zone in "ab"]
    status_tables.show(Census(in_cluster=False).availability(), zones, [], [], all_nodes=False)
    assert "60 nodes 120 zones memory 30Ti 7.5Ti" in " ".join(capsys.readouterr().out.split())
