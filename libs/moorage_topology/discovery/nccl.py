"""NCCL's topology file, which shows switches and links that sysfs does not.

Clouds ship such files for their virtual machines, and `NCCL_TOPO_DUMP_FILE` writes one. A `pci`
element with others inside it is a switch, and a GPU's links are `nvlink` or `xgmi` elements.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path
from xml.parsers import expat

from msgspec import structs

from moorage_topology.machine import Machine
from moorage_topology.pci import pci_address
from moorage_topology.wiring import MAX_GPUS, Wiring, overlaid, wired

_LARGEST_FILE = 1 << 20
_DEEPEST = 32
_MOST_DEVICES = 1024
_GPU_CLASSES = ("0x03", "0x12")
_NVSWITCH = "0x068000"
_COUNT = re.compile(r"[0-9]{1,4}")


class UnreadableTopology(ValueError):
    """A file is not a topology that can be used. The text names the file and says why."""


def read(path: Path) -> Wiring:
    """Return the switches and links in a file. Raises `UnreadableTopology`."""
    parser, reader = expat.ParserCreate(), _Reader()
    parser.StartElementHandler, parser.EndElementHandler = reader.start, reader.end
    parser.StartDoctypeDeclHandler = reader.refuse_doctype
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise UnreadableTopology(f"{path}: {error.strerror}") from None
    if len(data) > _LARGEST_FILE:
        raise UnreadableTopology(f"{path} is over 1 MiB, which no machine's topology is")
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        raise UnreadableTopology(f"{path} is not XML: {error}") from None
    except (ValueError, LookupError) as error:  # the latter is an unknown encoding
        raise UnreadableTopology(f"{path}, line {parser.CurrentLineNumber}: {error}") from None
    if not reader.seen:
        raise UnreadableTopology(f"{path} has no <pci> element, so it describes no device")
    return reader.wiring()


def applied(machine: Machine, given: Wiring) -> Machine:
    """Return the machine with a file's switches and links."""
    return structs.replace(machine, wiring=overlaid(machine.wiring, given))


def misfits(machine: Machine, given: Wiring) -> Iterator[str]:
    """Yield a warning if a file seems to be another machine's."""
    if absent := sorted(given.addresses() - {device.address for device in machine.devices}):
        more = f" and {len(absent) - 1} more" if len(absent) > 1 else ""
        yield f"the NCCL topology names devices that this machine lacks: {absent[0]}{more}"


class _Reader:
    """Gathers switches and links as the parser meets them. Each fault is a `ValueError`."""

    def __init__(self) -> None:
        self.seen: set[str] = set()
        self._open: list[str | None] = []  # for each open element, its address if it is a <pci>
        self._below: dict[str, set[str]] = {}
        self._gpus: dict[str, Counter[str]] = {}
        self._to_nvswitches: Counter[str] = Counter()

    def refuse_doctype(self, *_: object) -> None:
        raise ValueError("NCCL's topology has no DOCTYPE")

    def start(self, tag: str, has: dict[str, str]) -> None:
        if not self._open and tag != "system":
            raise ValueError(f"NCCL's topology starts with <system>, not <{tag[:60]}>")
        if len(self._open) == _DEEPEST:
            raise ValueError(f"elements are nested more than {_DEEPEST} deep")
        around = [address for address in self._open if address]
        self._open.append(self._device(has, around) if tag == "pci" else None)
        if tag in ("gpu", "nvlink", "xgmi"):
            if not around:
                raise ValueError(f"<{tag}> is outside any <pci>, so its address is unknown")
            self._gpu(around[-1])
            if tag != "gpu":
                self._link(tag, has, around[-1])

    def end(self, _: str) -> None:
        self._open.pop()

    def wiring(self) -> Wiring:
        for (gpu, own), (peer, its) in permutations(self._to_nvswitches.items(), 2):
            self._gpus[gpu][peer] += min(own, its)
        switches = {name: below.difference(self._below) for name, below in self._below.items()}
        return wired(switches, self._gpus)

    def _device(self, has: dict[str, str], around: list[str]) -> str:
        address = _address("pci", "busid", has)
        if address in self.seen:
            raise ValueError(f"the device {address} is listed twice")
        if len(self.seen) == _MOST_DEVICES:
            raise ValueError(f"there are more than {_MOST_DEVICES} devices")
        self.seen.add(address)
        for switch in around:
            self._below.setdefault(switch, set()).add(address)
        if has.get("class", "").strip().lower().startswith(_GPU_CLASSES):
            self._gpu(address)
        return address

    def _gpu(self, address: str) -> None:
        self._gpus.setdefault(address, Counter())
        if len(self._gpus) > MAX_GPUS:
            raise ValueError(f"there are more than {MAX_GPUS} GPUs")

    def _link(self, tag: str, has: dict[str, str], gpu: str) -> None:
        count, target_class = has.get("count", "1").strip(), has.get("tclass", "").strip().lower()
        if not _COUNT.fullmatch(count):
            raise ValueError(f"the count of <{tag}> is {count[:60]!r}, not a number up to 9999")
        if target_class == _NVSWITCH:
            self._to_nvswitches[gpu] += int(count)
        elif not target_class or target_class.startswith(_GPU_CLASSES):  # else it leads to a CPU
            peer = _address(tag, "target", has)
            self._gpu(peer)
            self._gpus[gpu][peer] += int(count)


def _address(tag: str, attribute: str, has: dict[str, str]) -> str:
    text = has.get(attribute, "")
    if address := pci_address(text):
        return address
    raise ValueError(
        f"the {attribute} of <{tag}> is {text[:60]!r}, not a PCI address such as 0000:3b:00.0"
    )
