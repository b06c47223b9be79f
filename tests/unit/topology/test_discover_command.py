import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from moorage_cli.main import main
from tests.support.sysfs import GIB, Sysfs


@pytest.fixture
def discover(tmp_path):
    host = Sysfs(tmp_path, packages=2)
    host.add_pci("0000:01:00.0", numa=1)
    return lambda *flags: CliRunner().invoke(main, ["discover", "--root", str(host), *flags])


def test_the_drawing_shows_capacity_and_offer_apart(discover):
    result = discover("--reserved-cpus", "0", "--reserved-memory", "0=1Gi")
    assert (result.exit_code, result.stderr) == (0, "")
    assert "physical:  4 CPUs (0-1,4-5), memory 16Gi" in result.stdout
    assert "offered:   3 CPUs (1,4-5), memory 15Gi" in result.stdout
    assert "└─ 0000:01:00.0  gpu  1234:0001  NUMA node 1" in result.stdout


def test_json_is_a_list_of_zones(discover):
    tree = json.loads(discover("-o", "json", "--cpuset", "2-3").stdout)
    assert list(tree) == ["zones"]
    assert next(zone for zone in tree["zones"] if zone["name"] == "node-1") == {
        "name": "node-1",
        "type": "NUMANode",
        "parent": "package-1",
        "costs": [{"name": "node-0", "value": 32}, {"name": "node-1", "value": 10}],
        "attributes": {
            "cpu-ids": "2-3,6-7",
            "offered-cpu-ids": "2-3",
            "offered-memory": str(16 * GIB),
        },
        "resources": [
            {"name": "cpu", "capacity": "4"},
            {"name": "memory", "capacity": str(16 * GIB)},
        ],
    }


def test_the_nrt_is_named_after_the_host(discover):
    nrt = json.loads(discover("-o", "nrt", "--topology-manager-policy", "restricted").stdout)
    assert (nrt["apiVersion"], nrt["metadata"]) == (
        "topology.node.k8s.io/v1alpha2",
        {"name": "host"},
    )
    assert {"name": "topologyManagerPolicy", "value": "restricted"} in nrt["attributes"]


def test_slurm_gets_reserved_cpus_in_its_own_numbering(discover):
    flags = "--node-name n1 --reserved-cpus 0,4 --reserved-memory 2Gi -o slurm".split()
    assert discover(*flags).stdout == (
        "NodeName=n1 CPUs=8 Boards=1 SocketsPerBoard=2 CoresPerSocket=2 ThreadsPerCore=2 "
        "RealMemory=32768 CpuSpecList=0-1 MemSpecLimit=2048\n"
    )


def test_warnings_stay_out_of_the_result(discover):
    result = discover("-o", "json", "--reserved-cpus", "99")
    assert result.stderr == "warning: CPUs 99 are reserved but not online\n"
    assert json.loads(result.stdout)["zones"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--cpuset", "3-1"], "--cpuset: the range 3-1 runs backwards"),
        (["--reserved-memory", "2GB"], "--reserved-memory: '2GB' is not a quantity"),
        (["--reserved-memory", "500m"], "is not a size"),
        (["--reserved-memory", "0=1Gi,0=2Gi"], "each NUMA node once"),
        (["-o", "slurm", "--node-name", "a State=DOWN"], "is not a host name"),
    ],
)
def test_bad_flags(discover, flags, message):
    result = discover(*flags)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_root_without_sysfs(discover, tmp_path):
    result = discover("--root", str(tmp_path / "etc"))
    assert result.exit_code == 2
    assert "has no sysfs" in result.stderr


def test_the_pure_modules_load_no_grpc():
    code = """
import importlib, pkgutil, sys, moorage_topology
for module in pkgutil.iter_modules(moorage_topology.__path__):
    if module.name not in ("wire", "server"):
        importlib.import_module("moorage_topology." + module.name)
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "msgspec" in loaded
    assert not loaded & {"grpclib", "google.protobuf", "anyio"}


def test_an_empty_cpuset_offers_no_cpu(discover):
    result = discover("--cpuset", "")
    assert "offered:   no CPUs" in result.stdout.splitlines()[2]
    assert "no CPU is left to offer" in result.stderr
