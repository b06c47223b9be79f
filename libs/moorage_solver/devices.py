"""Published devices, and the traits by which a selector tells them apart."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from moorage_schemas.core import NodeSelector, Taint
from moorage_schemas.quantity import UNIT, nanos
from moorage_schemas.resource import Device, DeviceAttribute, RequestPolicy, ResourceSliceSpec

Scalar = int | bool | str
Value = tuple[str, Scalar | tuple[Scalar, ...]]  # with its type, since types must match too
PoolId = tuple[str, str]  # driver, name

_MAX_INT64 = 2**63 - 1
_BLURRED = "blurred/"  # starts no name that is read, since those come without their domains


class DeviceId(NamedTuple):
    """The name of a device, which is unique in a cell."""

    driver: str
    pool: str
    name: str

    def __str__(self) -> str:
        return "/".join(self)


class BadCapacity(Exception):
    """An amount of a device's capacity is negative, or beyond what Kubernetes can count."""


class Capacity(Struct, frozen=True):
    """One capacity of a device, such as its memory, in nano-units."""

    name: str  # qualified
    written: str  # a request must spell it so
    value: int
    policy: RequestPolicy | None

    def charge(self, asked: int | None) -> int | None:
        """Return what a request takes of it, or None if even an idle device refuses that amount.

        Raises `BadCapacity` where Kubernetes gives up on the whole pod.
        """
        policy = self.policy or RequestPolicy()
        amount: int | None = asked
        if asked is None:
            amount = self.value if policy.default is None else nanos(policy.default)
        elif policy.valid_values:
            amount = min((v for v in map(nanos, policy.valid_values) if v >= asked), default=None)
        elif bounds := policy.valid_range:
            low, step = nanos(bounds.min or "0"), nanos(bounds.step or "0")
            amount = max(asked, low)
            if step > 0:
                amount += (low - amount) % step
                is_fractional = any(nanos(q or "0") % UNIT for q in astuple(bounds))
                if amount > _MAX_INT64 * (UNIT // 1000 if is_fractional else UNIT):
                    raise BadCapacity(f"the amount of {self.written} is too large to round up")
            if bounds.max is not None and amount > nanos(bounds.max):
                return None
        if amount is not None and amount < 0:
            raise BadCapacity(f"the amount of {self.written} is negative")
        return amount if amount is not None and amount <= self.value else None


class Traits(Struct, frozen=True, cache_hash=True):
    """All that selectors and capacity requests can see of a device."""

    driver: str
    attributes: tuple[tuple[str, Value], ...] = ()  # by qualified name
    domains: tuple[str, ...] = ()  # of all its attributes, read or not
    capacity: tuple[Capacity, ...] = ()
    shareable: bool = False


class Published(Struct, frozen=True, eq=False):
    """A device as the newest generation of its pool publishes it."""

    id: DeviceId
    spec: Device
    node_name: str | None
    node_selector: NodeSelector | None  # with neither, every node reaches it
    taints: tuple[Taint, ...]  # its own, and those that rules give it
    skipped_operations: tuple[str, ...]  # the calls that a kubelet need not make for it

    @classmethod
    def of(cls, device: Device, in_slice: ResourceSliceSpec) -> "Published":
        """Return a device of a slice, with the nodes that reach it filled in."""
        where = device if in_slice.per_device_node_selection else in_slice
        device_id = DeviceId(in_slice.driver, in_slice.pool.name, device.name)
        nodes = where.node_name or None, where.node_selector
        return cls(device_id, device, *nodes, device.taints, in_slice.skipped_operations)

    def traits(self, reads: frozenset[str] | None) -> Traits:
        """Return what selectors see that read only these attributes. None reads all."""
        driver, spec = self.id.driver, self.spec
        attributes, domains = {}, set()
        for written, attribute in spec.attributes.items():
            domain, _, name = written.rpartition("/")
            domains.add(domain or driver)
            if reads is None or name in reads:
                attributes[f"{domain or driver}/{name}"] = _value(attribute)
            elif _BLURRED + name in reads:
                value = _value(attribute) if attribute.string is None else ("string", "")
                attributes[f"{domain or driver}/{name}"] = value
        capacities = (
            Capacity(self.qualified(name), name, nanos(capacity.value), capacity.request_policy)
            for name, capacity in sorted(spec.capacity.items())
        )
        return Traits(
            driver,
            tuple(sorted(attributes.items())),
            tuple(sorted(domains)),
            tuple(capacities),
            bool(spec.allow_multiple_allocations),
        )

    def values(self, qualified: str) -> tuple[Value, ...]:
        """Return an attribute as constraints see it: a scalar is a list of one."""
        attributes = self.spec.attributes
        found = attributes.get(qualified)
        if found is None:
            domain, _, name = qualified.partition("/")
            found = attributes.get(name) if domain == self.id.driver else None
        return () if found is None else members(found)

    def qualified(self, name: str) -> str:
        """Return the name with a domain, which is the driver's if it has none."""
        return name if "/" in name else f"{self.id.driver}/{name}"


def blurred_reads(reads: frozenset[str], names: frozenset[str]) -> frozenset[str]:
    """Return what `Published.traits` is to read so that any string of these attributes is ""."""
    return reads - names | {_BLURRED + name for name in names}


def members(attribute: DeviceAttribute) -> tuple[Value, ...]:
    """Return the values of an attribute that is a list, or the one value of a scalar."""
    kind, content = _value(attribute)
    scalars: Iterable[Scalar] = content if isinstance(content, tuple) else (content,)
    return tuple((kind, member) for member in scalars)


def _value(attribute: DeviceAttribute) -> Value:
    if attribute.string is not None:
        return "string", attribute.string
    if attribute.integer is not None:
        return "int", attribute.integer
    if attribute.boolean is not None:
        return "bool", attribute.boolean
    if attribute.version is not None:
        return "version", attribute.version
    lists = (("int", attribute.ints), ("bool", attribute.bools), ("version", attribute.versions))
    return next(
        ((kind, values) for kind, values in lists if values), ("string", attribute.strings or ())
    )
