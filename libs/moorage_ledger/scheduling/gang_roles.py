"""Sorts the members of a gang into its roles, and says what each role still needs."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from moorage_schemas.gangs import MAX_ROLE_DEPTH, Role, RoleTemplate
from moorage_schemas.meta import Key
from moorage_solver.gangs.members import GangConstraints
from moorage_solver.pods.pod_selectors import meets, requirements_of

Path = Sequence[Role]  # a role of the gang, and then each within the one before


class RoleMembers:
    """A gang or one of its roles, with its members. Those of its own roles are among them."""

    def __init__(self, role: Role) -> None:
        self.role = role
        self.waiting: list[Key] = []
        self.running: dict[Key, str] = {}  # with the node of each
        self.succeeded = 0  # that still count
        self.roles: dict[tuple[str, str], RoleMembers] = {}

    def along(self, path: Path) -> "Iterator[RoleMembers]":
        """Yield the gang and each role of a path, which are added if they are new."""
        yield (here := self)
        for role in path[:MAX_ROLE_DEPTH]:
            if (name := (role.name, role.replica)) not in here.roles:
                here.roles[name] = RoleMembers(role)
            yield (here := here.roles[name])

    @property
    def is_whole(self) -> bool:
        """Whether enough members have been placed."""
        counted = len(self.running) + self.succeeded
        return counted >= max(1, self.role.pods) and not self._roles_needed()

    def constraints(self) -> GangConstraints:
        """Return the terms for the members that wait."""
        role = self.role
        return GangConstraints(
            max(0, role.pods - len(self.running) - self.succeeded),
            role.require,
            role.prefer,
            tuple(sorted(set(self.running.values()))) if role.require or role.prefer else (),
            tuple(each.constraints() for each in self.roles.values() if each.waiting),
            self._roles_needed(),
            role.name,
            frozenset(self.waiting),
            role.is_optional or self.is_whole,
        )

    def short(self) -> list[Key]:
        """Return the running members that are of no use, since they or their role are too few."""
        if not self.is_whole:
            return list(self.running)
        return [key for each in self.roles.values() for key in each.short()]

    def _roles_needed(self) -> int:
        counting = (each for each in self.roles.values() if not each.role.is_optional)
        return max(0, self.role.roles - sum(each.is_whole for each in counting))


def selected(template: RoleTemplate, labels: Mapping[str, str]) -> list[Role]:
    """Return the path of a pod with these labels among the roles that an object declares."""
    for inner in template.roles:
        if meets(labels, requirements_of(inner.selector)) and all(k in labels for k in inner.by):
            replica = ",".join(labels[key] for key in inner.by)
            role = replace(inner.role, replica=replica) if replica else inner.role
            return [role, *selected(inner, labels)]
    return []
