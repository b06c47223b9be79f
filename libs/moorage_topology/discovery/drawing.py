"""A discovered zone tree, drawn for people."""

from collections.abc import Iterator

from moorage_topology.cpuset import format_cpuset, parse_cpuset
from moorage_topology.machine import number_in
from moorage_topology.wiring import GPU_TYPE, SWITCH_TYPE, Wiring, WiringZone, wiring_of
from moorage_topology.zones import (
    BOOT_ID,
    CPU,
    CPU_IDS,
    MACHINE_ID,
    NUMA_NODE,
    OFFERED_CPU_IDS,
    OFFERED_MEMORY,
    SYSTEM_UUID,
    Tree,
    Zone,
    ZoneType,
)

_CORE_CACHES = {"l1d-cache": "L1d", "l1i-cache": "L1i", "l2-cache": "L2"}


def draw(tree: Tree) -> str:
    """Return a zone tree as indented lines of text."""
    children: dict[str, list[Zone]] = {}
    for zone in sorted(tree.zones, key=_first_cpu):
        if zone.type not in (SWITCH_TYPE, GPU_TYPE):
            children.setdefault(zone.parent, []).append(zone)

    def lines(zone: Zone, branch: str, indent: str) -> Iterator[str]:
        below = children.get(zone.name, [])
        yield f"{branch}{zone.name}  {_summary(zone)}".rstrip()
        for detail in _details(zone):
            yield f"{indent}{'│' if below else ' '} {detail}"
        for child in below:
            fork, bar = ("└─ ", "   ") if child is below[-1] else ("├─ ", "│  ")
            yield from lines(child, indent + fork, indent + bar)

    wiring = wiring_of(WiringZone(zone.name, zone.type, zone.attributes) for zone in tree.zones)
    kinds = {zone.name: zone.attributes.get("kind", "") for zone in tree.zones}
    kinds |= {gpu: "gpu" for gpu, _ in wiring.gpus}
    drawn = (line for top in children[""] for line in lines(top, "", ""))
    return "\n".join([*drawn, *_switches(wiring, kinds), *_links(wiring)])


def _switches(wiring: Wiring, kinds: dict[str, str]) -> Iterator[str]:
    for switch, below in sorted(wiring.switches):
        yield f"PCIe switch {switch}"
        for address in below:
            fork = "└─" if address == below[-1] else "├─"
            yield f"{fork} {address}  {kinds.get(address, '')}".rstrip()


def _links(wiring: Wiring) -> Iterator[str]:
    """Yield a table of the strength of the link between each two GPUs."""
    if not wiring.has_links:
        return
    rows = [("GPU links", [str(number) for number in range(len(wiring.gpus))])]
    for number, (gpu, peers) in enumerate(wiring.gpus):
        cells = {peer: str(strength) for peer, strength in peers} | {gpu: "x"}
        rows.append((f"{number:2} {gpu}", [cells.get(other, ".") for other, _ in wiring.gpus]))
    left = max(len(title) for title, _ in rows)
    width = 2 + max(len(cell) for _, row in rows for cell in row)
    for title, row in rows:
        yield title.ljust(left) + "".join(cell.rjust(width) for cell in row)


def _first_cpu(zone: Zone) -> float:
    return min(parse_cpuset(zone.attributes.get(CPU_IDS, "")), default=float("inf"))


def _summary(zone: Zone) -> str:
    has = zone.attributes
    if zone.type == ZoneType.PCI_DEVICE:
        words = [
            has.get("kind") or f"class {has.get('class', 'unknown')}",
            f"{has['vendor']}:{has.get('device', '')}" if "vendor" in has else "",
            has.get("driver", ""),
            "NUMA node unknown" if has[NUMA_NODE] == "-1" else f"NUMA node {has[NUMA_NODE]}",
        ]
    else:
        words = [
            has.get("cpu-model", ""),
            _cpus(has[CPU_IDS]) if CPU_IDS in has and not zone.resources else "",
            has.get("core-type", ""),
            f"L{has['level']} {has.get('size', '')}".strip() if "level" in has else "",
            *(f"{label} {has[name]}" for name, label in _CORE_CACHES.items() if name in has),
        ]
    return "  ".join(filter(None, words))


def _details(zone: Zone) -> Iterator[str]:
    has = zone.attributes
    if zone.resources:
        sizes = [(r.name, int(r.capacity)) for r in zone.resources if r.name != CPU]
        shown = [f"{name} {_size(size)}" for name, size in sizes if size]
        yield "physical:  " + ", ".join([_cpus(has[CPU_IDS]), *shown])
    if OFFERED_CPU_IDS in has:
        memory = f", memory {_size(int(has[OFFERED_MEMORY]))}" if OFFERED_MEMORY in has else ""
        yield f"offered:   {_cpus(has[OFFERED_CPU_IDS])}{memory}"
    if len(zone.costs) > 1:
        yield "distances: " + " ".join(f"{number_in(c.name)}={c.value}" for c in zone.costs)
    yield from (
        f"{name}: {has[name]}" for name in (MACHINE_ID, BOOT_ID, SYSTEM_UUID) if name in has
    )


def _cpus(text: str) -> str:
    cpus = parse_cpuset(text)
    if len(cpus) < 2:
        return f"CPU {text}" if cpus else "no CPUs"
    return f"{len(cpus)} CPUs ({format_cpuset(cpus)})"


def _size(size: int) -> str:
    power = min(4, max(0, size.bit_length() - 1) // 10)
    return f"{size / 1024**power:.1f}".removesuffix(".0") + ("", "Ki", "Mi", "Gi", "Ti")[power]
