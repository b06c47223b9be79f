"""What `audit` says, as values. Their JSON is an output format, so only add to them."""

from msgspec import Struct, field


class _Value(Struct, frozen=True, rename="camel"):
    pass


class Devices(_Value, frozen=True):
    """The devices of one class, or of one device plugin, on some nodes."""

    name: str
    total: int
    used: int  # whole or in part
    free: int  # each of which could be given out, if not all at once
    usable: int  # at once, on nodes that take pods and have CPU and memory left for them
    stranded: int  # for want of CPU or memory


class Domain(_Value, frozen=True):
    """The nodes with one value of a label. Those without the label have the value ""."""

    value: str
    nodes: int
    whole_nodes_free: int
    classes: list[Devices]


class NamespaceUse(_Value, frozen=True):
    """What the pods of one namespace hold of one class. A share counts as its part."""

    namespace: str
    device_class: str = field(name="class")
    devices: float = 0


class Block(_Value, frozen=True):
    """How many nodes have just so many usable devices of a class."""

    size: int
    nodes: int


class Room(_Value, frozen=True):
    """The largest job of one class that could start now, in pods of the largest size that fits."""

    device_class: str = field(name="class")
    largest_pod: int = 0
    pods: int = 0
    pods_in_one_domain: int = 0
    blocks: list[Block] = []  # the largest first


class Misaligned(_Value, frozen=True):
    """A running pod whose devices are apart, and how close this fleet could give them."""

    pod: str
    aligned: str
    possible: str
    node: str
    spread: str  # in words


class Unowned(_Value, frozen=True):
    """An allocated claim that no running pod uses."""

    claim: str
    devices: list[str]


class Stranded(_Value, frozen=True):
    """Free devices on a node that lacks the CPU or memory for any pod that takes them."""

    node: str
    device_class: str = field(name="class")
    devices: int = 0
    lacks: str = ""


class Waiting(_Value, frozen=True):
    """The pods that wait for one cause, and the explanation of the first."""

    cause: str
    pods: list[str]
    explanation: str


class Repacked(_Value, frozen=True):
    """The fleet if Moorage had placed the same pods, in the order in which they came."""

    whole_nodes_free: int
    misaligned: int  # pods that could be closer
    unplaced: int  # pods that found no room in that order


class Move(_Value, frozen=True):
    """A pod that restarts."""

    pod: str
    source: str = field(name="from")
    to: str = ""
    devices: int = 0


class Advice(_Value, frozen=True):
    """Some moves, and what they gain. Each counts on those before it."""

    gain: str
    moves: list[Move]
    devices: int  # that restart


class Report(_Value, frozen=True):
    """All of an audit."""

    time: str
    nodes: int
    pods: int  # that run
    classes: list[Devices]  # the main one first
    whole_nodes_free: int
    label: str
    domains: list[Domain]
    teams: list[NamespaceUse]
    room: list[Room]
    multi_device_pods: int
    improvable: int  # of the misaligned pods
    misaligned: list[Misaligned]  # the worst first
    held_twice: list[str]
    unowned: list[Unowned]
    stranded: list[Stranded]
    waiting: list[Waiting]  # the largest group first
    repacked: Repacked
    advice: list[Advice]
