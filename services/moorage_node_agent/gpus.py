"""Follows the GPUs that the agent offers, and reads their drivers' files only after a change."""

from collections.abc import Sequence
from pathlib import Path

from moorage_topology.discovery import gpus
from moorage_topology.machine import PciDevice

_POLLS_BETWEEN_RETRIES = 60


class GpuWatcher:
    """Remembers what was last found, since asking NVIDIA's driver wakes a sleeping card."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._probed: object = None
        self._found = gpus.Found((), ())
        self._polls_left = 0

    def poll(self, devices: Sequence[PciDevice]) -> gpus.Found:
        """Return the GPUs that are now among these PCI devices."""
        probed = devices, gpus.probe(self._root)
        self._polls_left -= 1
        is_changed = probed != self._probed
        # A driver writes its files one by one, and may learn a card's UUID only at its first use.
        if is_changed or (self._found.warnings and self._polls_left <= 0):
            self._probed, self._found = probed, gpus.find_gpus(self._root, devices)
            self._polls_left = 0 if is_changed else _POLLS_BETWEEN_RETRIES
        return self._found
