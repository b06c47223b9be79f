"""Small sysfs trees, written as the kernel writes them, that can be hot-plugged.

    host = Sysfs(tmp_path, packages=2, cores=4)   # 2 NUMA nodes; CPU n and n + 8 share a core
    host.add_pci("0000:3b:00.0", numa=1, kind="gpu")
    host.set_online(3, False)

Each file is replaced in one step, so a process that is watching never reads half of one.
"""

import shutil
import uuid
from pathlib import Path

GIB = 1 << 30
CPU = "sys/devices/system/cpu"
NODE = "sys/devices/system/node"
PCI = "sys/bus/pci/devices"
KFD = "sys/class/kfd/kfd/topology/nodes"
VMBUS = "LNXSYSTM:00/LNXSYBUS:00/ACPI0004:00/VMBUS:00/47505500-0001-0000-3130-444531444234"

_CLASSES = {"gpu": "0x030200", "nic": "0x020700", "storage": "0x010802", "bridge": "0x060400"}


def _listed(cpus):
    return ",".join(map(str, sorted(cpus)))


class Sysfs:
    """`nodes` is for each package; `cores`, `caches` and `memory` are for each NUMA node."""

    def __init__(self, root, packages=1, nodes=1, cores=2, threads=2, caches=1, memory=16 * GIB):
        self.root = Path(root)
        count = packages * nodes
        self.places = {
            core + thread * count * cores: {
                "core": core,
                "cache": core * caches // cores,
                "node": core // cores,
                "package": core // cores // nodes,
            }
            for core in range(count * cores)
            for thread in range(threads)
        }
        self.online = set(self.places)
        self.memory = dict.fromkeys(range(count), memory)
        self.write(f"{NODE}/online", _listed(self.memory))
        for node in range(count):
            row = [
                10 if n == node else 12 if n // nodes == node // nodes else 32 for n in range(count)
            ]
            self.write(f"{NODE}/node{node}/distance", " ".join(map(str, row)))
            self.set_memory(node, memory)
        self._write_cpus()
        (self.root / PCI).mkdir(parents=True, exist_ok=True)
        self.write("etc/machine-id", uuid.uuid4().hex)
        self.write("sys/class/dmi/id/product_uuid", uuid.uuid4())
        self.write("proc/sys/kernel/hostname", "host")
        self.reboot()

    def __fspath__(self):
        return str(self.root)

    __str__ = __fspath__

    def write(self, path, text):
        target = self.root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}")
        draft.write_text(f"{text}\n")
        draft.replace(target)

    def remove(self, pattern):
        found = list(self.root.glob(pattern))
        assert found, f"nothing matches {pattern}"
        for path in found:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()

    def cpus(self, **place):
        """The online CPUs of a `core`, `cache`, `node` or `package`."""
        return {cpu for cpu in self.online if place.items() <= self.places[cpu].items()}

    def reboot(self):
        self.boot_id = str(uuid.uuid4())
        self.write("proc/sys/kernel/random/boot_id", self.boot_id)

    def set_online(self, cpu, online):
        if online:
            self.online.add(cpu)
        else:
            self.online.remove(cpu)
        self._write_cpus()
        if not online:
            self.remove(f"{CPU}/cpu{cpu}/topology")
            self.remove(f"{CPU}/cpu{cpu}/cache")

    def set_memory(self, node, size):
        self.memory[node] = size
        self.write(f"{NODE}/node{node}/meminfo", f"Node {node} MemTotal: {size // 1024} kB")
        total = sum(self.memory.values()) // 1024
        self.write("proc/meminfo", f"MemTotal: {total} kB\nSwapTotal: 0 kB")

    def set_hugepages(self, node, pages, size=2 << 20):
        self.write(f"{NODE}/node{node}/hugepages/hugepages-{size // 1024}kB/nr_hugepages", pages)

    def add_pci(self, address, numa=-1, kind="gpu", root=None, under="", ports=()):
        """`root` defaults to bus 00 of the address's domain. `under` is a bus such as VMBUS.

        `ports` are the bridges between the root and the device.
        """
        root = root or f"pci{address.partition(':')[0]}:00"
        folder = Path("devices", under, root, *ports, address)
        facts = {"class": _CLASSES[kind], "vendor": "0x1234", "device": "0x0001", "numa_node": numa}
        for name, value in facts.items():
            self.write("sys" / folder / name, value)
        (self.root / PCI / address).symlink_to("../../.." / folder)

    def add_card(self, address, vendor, driver, numa=0):
        """A GPU that `driver` has taken, if any. It has a PCIe root of its own."""
        self.add_pci(address, numa, root=f"pci{address[:7]}")
        self.write(f"{PCI}/{address}/vendor", vendor)
        if driver:
            (self.root / PCI / address / "driver").symlink_to(f"../../../bus/pci/drivers/{driver}")

    def add_nvidia(self, address, numa=0, name=None, excluded="No"):
        """Gives its UUID."""
        name = name or f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, address)}"
        self.add_card(address, "0x10de", "nvidia", numa)
        facts = f"Model: \t\t NVIDIA L40S\nGPU UUID: \t {name}\nGPU Excluded:\t {excluded}"
        self.write(f"proc/driver/nvidia/gpus/{address}/information", facts)
        return name

    def add_amd(self, bus, kfd_node, unique_id, numa=0):
        self.add_card(f"0000:{bus:02x}:00.0", "0x1002", "amdgpu", numa)
        facts = f"simd_count 416\nlocation_id {bus << 8}\ndomain 0\nunique_id {unique_id}"
        self.write(f"{KFD}/{kfd_node}/properties", facts)

    def remove_pci(self, address):
        link = self.root / PCI / address
        folder = link.resolve()
        link.unlink()
        shutil.rmtree(folder)

    def _write_cpus(self):
        for cpu in self.online:
            place, folder = self.places[cpu], f"{CPU}/cpu{cpu}"
            for path, text in {
                "topology/physical_package_id": place["package"],
                "topology/core_id": place["core"],
                "topology/thread_siblings_list": _listed(self.cpus(core=place["core"])),
                "topology/core_siblings_list": _listed(self.cpus(package=place["package"])),
                "cache/index3/level": 3,
                "cache/index3/type": "Unified",
                "cache/index3/size": "32768K",
                "cache/index3/shared_cpu_list": _listed(self.cpus(cache=place["cache"])),
            }.items():
                self.write(f"{folder}/{path}", text)
        for node in self.memory:
            self.write(f"{NODE}/node{node}/cpulist", _listed(self.cpus(node=node)))
        for cpu in self.places:
            self.write(f"{CPU}/cpu{cpu}/online", int(cpu in self.online))
        self.write(f"{CPU}/online", _listed(self.online))
