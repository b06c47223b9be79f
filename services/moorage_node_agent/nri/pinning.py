"""Which CPUs and NUMA nodes each container gets. No I/O.

A container *holds* a claim if it has the claim's variable and its pod is one of the claim's
consumers. It runs on the CPUs of the claims that it holds. All others share the rest of the pool.

CPUs leave the shared pool when their first holder is created, before it runs, and return when the
last one stops. Those are the moments at which the runtime asks for updates.
"""

import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from moorage_topology.cpuset import format_cpuset

VARIABLE_PREFIX = "MOORAGE_CLAIM_"
# A UID is in lower case. MOORAGE_CLAIM_API is a flag, and a Service's variables may start so too.
_VARIABLE = re.compile(rf"({VARIABLE_PREFIX}[0-9a-z_]+)=".encode())

Ids = frozenset[int]


class PinningError(Exception):
    """Why a claim cannot be enforced, or a container cannot be created."""


class Grant(Struct, frozen=True, kw_only=True):
    """What a prepared claim gives. With no `cpus` it only binds memory."""

    claim: str  # its UID
    consumers: frozenset[str]  # pods' UIDs
    cpus: Ids = frozenset()
    mems: Ids = frozenset()


class Cpuset(Struct, frozen=True):
    """The CPUs and NUMA nodes of a container. Either is left as the runtime has it if empty."""

    cpus: Ids = frozenset()
    mems: Ids = frozenset()


class Container(Struct, frozen=True, kw_only=True):
    id: str
    pod: str  # its UID
    variables: frozenset[str] = frozenset()  # the claim variables in its environment
    cpuset: Cpuset = Cpuset()  # as the runtime has it
    started: bool = True


def claim_variable(uid: str) -> str:
    """Return the variable that a claim's CDI spec must set. Its value is not read."""
    return VARIABLE_PREFIX + uid.replace("-", "_")


def claim_variables(environment: Iterable[bytes]) -> frozenset[str]:
    return frozenset(found[1].decode() for found in map(_VARIABLE.match, environment) if found)


class Pinning:
    def __init__(self, pool: Ids, grants: Iterable[Grant] = ()) -> None:
        self.pool = pool
        self.grants = {claim_variable(grant.claim): grant for grant in grants}
        self._containers: dict[str, Container] = {}
        # Kept by container, for a holder may outlive its claim's grant.
        self._held: dict[str, list[Grant]] = {}
        # containerd records an update to a container that is starting, but may not apply it.
        self._moved_early: set[str] = set()

    @property
    def taken(self) -> Ids:
        """The CPUs of prepared claims, and those that a container still has."""
        return _cpus([*self.grants.values(), *self._held_grants()])

    def grant(self, grant: Grant) -> None:
        if unknown := grant.cpus - self.pool:
            raise PinningError(f"CPUs {format_cpuset(unknown)} are not in this node's pool")
        others = [*self.grants.values(), *self._held_grants()]
        others = [other for other in others if other.claim != grant.claim]
        for other in others:
            if both := grant.cpus & other.cpus:
                raise PinningError(
                    f"CPUs {format_cpuset(both)} still belong to the claim {other.claim}"
                )
        if grant.cpus and not self.pool - grant.cpus - _cpus(others):
            raise PinningError("no CPU would be left for the containers that have no claim")
        self.grants[claim_variable(grant.claim)] = grant

    def revoke(self, claim: str) -> None:
        self.grants.pop(claim_variable(claim), None)

    def set_consumers(self, claim: str, consumers: frozenset[str]) -> None:
        if grant := self.grants.get(claim_variable(claim)):
            self.grants[claim_variable(claim)] = replace(grant, consumers=consumers)

    def doubtful(self, container: Container) -> list[Grant]:
        """Return the claims that a container names, though its pod is no known consumer."""
        return [grant for grant in self._named(container) if container.pod not in grant.consumers]

    def create(self, container: Container) -> Cpuset:
        """Add a new container, and return the cpuset that it starts with. Raises `PinningError`."""
        if unknown := container.variables - self.grants.keys():
            raise PinningError(f"{min(unknown)} names no claim that is prepared on this node")
        if foreign := self.doubtful(container):
            raise PinningError(f"the claim {foreign[0].claim} is not reserved for this pod")
        self._add(container)
        return self.restate(container.id)

    def restate(self, container_id: str) -> Cpuset:
        """Return the cpuset of a container whose resources the runtime is about to rewrite."""
        if (container := self._containers.get(container_id)) is None:
            return Cpuset()
        wanted = self._wanted(container_id, self._shared())
        self._containers[container_id] = replace(container, cpuset=wanted)
        return wanted

    def observe(self, container_id: str, cpuset: Cpuset) -> None:
        if container := self._containers.get(container_id):
            self._containers[container_id] = replace(container, cpuset=cpuset)

    def report(self, container: Container) -> None:
        """Note a container that was created or started, perhaps while the plugin was away."""
        if (known := self._containers.get(container.id)) is None:
            self._add(container)
        else:
            cpuset = container.cpuset if container.cpuset.cpus else known.cpuset
            self._containers[container.id] = replace(
                known, cpuset=cpuset, started=container.started
            )

    def stop(self, container_id: str) -> None:
        self._containers.pop(container_id, None)
        self._held.pop(container_id, None)
        self._moved_early.discard(container_id)

    def synchronize(self, containers: Iterable[Container]) -> None:
        """Start again from the runtime's list. One that names a foreign claim gains nothing."""
        held, self._held, self._containers = self._held, {}, {}
        for container in containers:
            self._add(container)
            if container.id in held:
                known = {grant.claim: grant for grant in self._held.get(container.id, [])}
                kept = {grant.claim: grant for grant in held[container.id]}
                self._held[container.id] = list((known | kept).values())
        self._moved_early &= self._containers.keys()

    def pending(self) -> dict[str, Cpuset]:
        """Return the containers that are not where they should be, and where that is."""
        shared = self._shared()
        updates = {}
        for container in self._containers.values():
            wanted, actual = self._wanted(container.id, shared), container.cpuset
            differs = Cpuset(wanted.cpus or actual.cpus, wanted.mems or actual.mems) != actual
            if differs or (container.started and container.id in self._moved_early):
                updates[container.id] = wanted
        return updates

    def take_updates(self) -> dict[str, Cpuset]:
        """Return the `pending` updates, and count them as handed to the runtime."""
        updates = self.pending()
        for container_id, cpuset in updates.items():
            self.observe(container_id, cpuset)
            if self._containers[container_id].started:
                self._moved_early.discard(container_id)
            else:
                self._moved_early.add(container_id)
        return updates

    def _add(self, container: Container) -> None:
        self._containers[container.id] = container
        if held := [grant for grant in self._named(container) if container.pod in grant.consumers]:
            self._held[container.id] = held

    def _named(self, container: Container) -> list[Grant]:
        return [self.grants[name] for name in sorted(container.variables) if name in self.grants]

    def _held_grants(self) -> list[Grant]:
        return [grant for grants in self._held.values() for grant in grants]

    def _shared(self) -> Ids:
        # The pool may have shrunk since the claims were granted, and all must run somewhere.
        return self.pool - _cpus(self._held_grants()) or self.pool

    def _wanted(self, container_id: str, shared: Ids) -> Cpuset:
        held = self._held.get(container_id, [])
        mems = frozenset(node for grant in held for node in grant.mems)
        return Cpuset(_cpus(held) & self.pool or shared, mems)


def _cpus(grants: Iterable[Grant]) -> Ids:
    return frozenset(cpu for grant in grants for cpu in grant.cpus)
