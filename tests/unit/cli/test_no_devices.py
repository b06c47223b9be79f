"""An idle host that has no devices must not be reported as if it were busy."""

from moorage_cli import status_tables
from moorage_ledger.usage.availability import Census
from tests.support import dumps, objects


def test_status_does_not_count_wholly_free_nodes(capsys):
    status_tables.show(Census(in_cluster=False).availability(), [], [], [], all_nodes=False)
    assert capsys.readouterr().out.endswith("Nodes: 0.\n")


def test_nor_does_the_audit():
    done = dumps.run("audit", "--on", "-", stdin=[objects.node("lab", cpu="8")])
    assert done.stdout.startswith("1 node and 0 running pods.")
