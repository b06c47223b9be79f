"""The levels of locality. A new one that drivers' attributes tell is one more entry in `Level`.

The ladder that alignment climbs, the values of `moorage.dev/align` and `--locality-alias`, the
explanations and the folding of like nodes all follow from this list. The ledger stores a level by
its name, and an old ledger decides differently if its devices have an attribute that a new level
reads.
"""

from enum import IntEnum
from typing import Self


class Level(IntEnum):
    """A kind of place that may hold all of a pod's devices. Lower is tighter.

    An entry has the words for one such place, and the attributes that name a device's place. An
    attribute with no domain stands for that name in every domain.
    """

    words: str
    aliases: tuple[str, ...]

    SINGLE_DEVICE = "device", ()
    CARD = "card", ()  # a device's PCI address names it
    FABRIC_PARTITION = "fabric partition", ("partition2", "partition4", "partition8")
    PCIE_SWITCH = "PCIe switch", ()  # the node's PCI tree names it
    PCIE_ROOT = "PCIe root", ("pcieRoot",)
    NUMA = "NUMA node", ("numaNode", "numaNodeID", "numaID", "numa", "numa_node")
    PACKAGE = "package", ("socketID", "socket", "packageID", "cpuSocket")
    NODE = "node", ()
    UNKNOWN = "unknown place", ()  # some device does not say where it is

    def __new__(cls, words: str, aliases: tuple[str, ...]) -> Self:
        """Number the entries in their order."""
        level = int.__new__(cls, len(cls.__members__))
        level._value_, level.words, level.aliases = int(level), words, aliases
        return level

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")


BY_NAME = {str(level): level for level in Level}
# The levels that have places within a node, which are those that a pod may require.
REQUIREMENTS = {
    name: level for name, level in BY_NAME.items() if Level.SINGLE_DEVICE < level < Level.NODE
}
# A fabric partition is no nearer or further than other places: a claim fills one or it does not.
LADDER = tuple(level for level in REQUIREMENTS.values() if level is not Level.FABRIC_PARTITION)
# Most devices are alone in their place of these levels, so only the shared places are kept.
BELOW_ROOT = tuple(level for level in LADDER if level < Level.PCIE_ROOT)
