"""How PCI addresses and PCIe roots are spelled."""

import re

_ADDRESS = re.compile(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")
_ROOT = re.compile(r"pci[0-9a-f]{4,8}:[0-9a-f]{2}")


def pci_address(text: str) -> str | None:
    """Return the address as sysfs spells it, or None if the text is no address.

    NVML pads the domain to 8 digits, and lspci drops it.
    """
    match = _ADDRESS.fullmatch(text.strip().lower())
    return f"{int(match[1] or '0', 16):04x}:{match[2]}" if match else None


def pcie_switches(device_path: str) -> list[str]:
    """Return the upstream port of each switch that is above the device in a sysfs path.

    Below a root comes a root port, then an upstream and a downstream port for each switch.
    """
    ports = [name for name in _ROOT.split(device_path)[-1].split("/") if _ADDRESS.fullmatch(name)]
    return ports[1:-2:2]


def pcie_root(device_path: str) -> str | None:
    """Return the root in a sysfs path, as `resource.kubernetes.io/pcieRoot` spells it.

    Kubernetes takes the first folder under /sys/devices and gives up if that is not a root. We look
    further, since Hyper-V and device-tree machines nest their roots under other buses.
    """
    return next(filter(_ROOT.fullmatch, device_path.split("/")), None)
