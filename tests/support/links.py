"""Machines with real links, from other people's samples."""

import tarfile

from moorage_topology.discovery import nccl, sysfs
from moorage_topology.discovery._kfd import KFD_DIR
from moorage_topology.machine import machine_of
from tests.support.data import shared
from tests.support.sysfs import Sysfs

HIVES, PARTITIONS = "topo-mi210-xgmi-pcie.tar.gz", "topo-mi300-cpx.tar.gz"
RINGS, MESH, UNLINKED = "topo_4p2h.xml", "topo_8p6l_2nic.xml", "topo_8p_pcie.xml"
AZURE = "ndv5-topo.xml"


def host_with_kfd(folder, sample):
    host = Sysfs(folder, packages=2)
    with tarfile.open(shared(f"links/{sample}")) as archive:
        for member in archive:
            if member.isfile() and "/nodes/" in member.name and "/caches/" not in member.name:
                path = member.name.partition("/nodes/")[2]
                host.write(f"{KFD_DIR}/{path}", archive.extractfile(member).read().decode())
    return host


def machine_from(folder, sample):
    if sample.endswith(".xml"):
        machine = machine_of(sysfs.discover(Sysfs(folder, packages=2)).tree)
        return nccl.applied(machine, nccl.read(shared(f"links/{sample}")))
    return machine_of(sysfs.discover(host_with_kfd(folder, sample)).tree)
