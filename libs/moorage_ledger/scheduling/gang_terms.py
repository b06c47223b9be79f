"""On what terms a gang is placed, from what its members and the objects that they name say."""

from collections.abc import Collection, Container
from typing import NamedTuple

from msgspec.structs import replace

from moorage_ledger.lifecycle import composites
from moorage_ledger.scheduling import shares
from moorage_ledger.scheduling.gang_roles import Path, RoleMembers, selected
from moorage_ledger.state.gang_members import POD_GROUP
from moorage_ledger.state.state import State
from moorage_schemas.causes import Cause, cause
from moorage_schemas.core import Pod
from moorage_schemas.gangs import (
    MEMBERSHIP,
    Declaration,
    Followers,
    Membership,
    Role,
    declaration_of,
    decoded,
    membership_of,
)
from moorage_schemas.meta import Key, Object
from moorage_schemas.scheduling import (
    GANG_GRACE,
    GANG_PREFER,
    GANG_REQUIRE,
    GANG_SIZE,
    MAX_GANG,
    CompositePodGroup,
    PodGroup,
)
from moorage_solver.categories import Category
from moorage_solver.gangs import explain, roles
from moorage_solver.gangs.members import GangConstraints
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import team_of


class GangSpec(NamedTuple):
    """What a gang that has enough members asks for."""

    constraints: GangConstraints  # its `members` are those that wait and whose roles are complete
    groups: dict[str, PodGroup]  # that its members name
    followers: tuple[Followers, ...]


class GangTerms:
    """All that is said of one gang, however it was declared, until the state changes."""

    def __init__(self, state: State, gang: Key) -> None:
        self._state, self._gang, self._members = state, gang, state.gangs[gang]
        self.sources: set[Key] = set()  # the objects that were looked for
        self._groups: dict[str, PodGroup] = {}
        self._paths: dict[str, Path] = {}  # by the PodGroup
        self._fault: Cause | None = None
        self._declaration = Declaration()
        names = GANG_REQUIRE, GANG_PREFER, GANG_GRACE
        self._said = {name: set(self._members.said(name)) for name in names}
        texts = self._members.said(MEMBERSHIP)
        self._memberships = list(filter(None, (decoded(text, Membership) for text in texts)))
        if groups := self._members.said(POD_GROUP):
            self._root = self._of_pod_groups(groups)
        else:
            self._root = self._of_memberships() if self._memberships else self._of_labels()
        for name, key in ((GANG_REQUIRE, self._root.require), (GANG_PREFER, self._root.prefer)):
            self._said[name].update(filter(None, [key]))

    @property
    def grace(self) -> int:
        """For how many seconds the gang may run below its minimum, where 0 is for ever."""
        own = [_number(text) for text in self._said[GANG_GRACE]]
        return max(own) if own else self._state.settings.gang_grace or 0

    @property
    def minimum(self) -> int:
        """How many members the gang needs, or 0 if only its roles say."""
        return self._root.pods

    def spec(self, *, counts: bool = False) -> GangSpec | Unplaced:
        """Return what the waiting members ask for, or why they cannot be tried.

        `counts` says what exactly is lacking, which a cause that is stored would soon have wrong.
        """
        gang, root, members = self._gang, self._root, self._members
        if fault := self._fault or self._disagreement():
            return _unfit(fault)
        if root.pods > MAX_GANG and not members.running:
            return _unfit(cause("gang-too-large", gang=gang, size=root.pods, most=MAX_GANG))
        has = len(members.waiting) + len(members.running) + len(self._succeeded())
        if has < root.pods:
            return _unfit(
                cause("gang-incomplete", gang=gang, size=root.pods, has=has if counts else "fewer")
            )
        if fault := self._two_queues():
            return _unfit(fault)
        asked = self._tree().constraints()
        asked = asked._replace(needed=max(1, asked.needed))
        if (constraints := roles.feasible(asked, asked.members)) is None:
            return _unfit(self._lacking(asked) if counts else cause("gang-lacks-roles", gang=gang))
        if constraints.needed > MAX_GANG:
            return _unfit(
                cause("gang-too-large", gang=gang, size=constraints.needed, most=MAX_GANG)
            )
        return GangSpec(constraints, self._groups, self._declaration.followers)

    def short(self, absent: Container[Key] = ()) -> list[Key]:
        """Return the running members that are too few to be of use, were some others gone."""
        members = self._members
        if self._has_roles():
            return self._tree(absent).short()
        running = [key for key in members.running if key not in absent]
        return running if len(running) + len(self._succeeded()) < self._root.pods else []

    def roles(self) -> RoleMembers:
        """Return the gang's members, sorted into its roles."""
        return self._tree()

    def on_restart(self, keys: Collection[Key]) -> GangConstraints:
        """Return the terms on which some running members would all be placed again."""
        return self._tree(keys, keys).constraints()._replace(needed=len(keys), roles_needed=0)

    def _of_labels(self) -> Role:
        sizes = self._sizes(
            self._members.said(GANG_SIZE, only_waiting=True), self._members.said(GANG_SIZE)
        )
        size = max(map(_number, sizes), default=0)
        if not 1 <= size <= MAX_GANG:
            self._fault = cause("gang-size-invalid", gang=self._gang, most=MAX_GANG)
        return Role(pods=size)

    def _sizes(self, waiting: list[str], everyone: list[str]) -> list[str]:
        """Only those that wait must agree, so that a gang can be given a new size."""
        self._said[GANG_SIZE] = set(waiting)
        return waiting or everyone

    def _of_pod_groups(self, names: list[str]) -> Role:
        root = Role()
        for name in names:
            lineage = composites.lineage(self._state, Key("PodGroup", self._gang.namespace, name))
            self.sources.update(lineage.keys)
            if lineage.group is None:
                self._fault = self._fault or lineage.fault
                continue
            top, *below = *lineage.above, lineage.group
            self._groups[name], self._paths[name] = lineage.group, [*map(_role_of, below)]
            root = _role_of(top)
            self._hear(top)
        return root

    def _of_memberships(self) -> Role:
        texts = self._members.said(MEMBERSHIP, only_waiting=True)
        waiting = list(filter(None, (decoded(text, Membership) for text in texts)))
        own = [each.roles[0] for each in waiting or self._memberships if each.roles]
        root = max(own, key=lambda role: (role.pods, role.roles), default=Role())
        self._said[GANG_REQUIRE].update(each.require for each in own if each.require)
        self._said[GANG_PREFER].update(each.prefer for each in own if each.prefer)
        key = entry = None
        if declared_by := next(filter(None, (m.declared_by for m in self._memberships)), None):
            self.sources.add(key := Key(declared_by[0], self._gang.namespace, declared_by[1]))
            entry = self._state.objects.get(key)
        if entry and (declaration := declaration_of(entry.view)):
            self._declaration = declaration
            self._hear(entry.view)
            declared = declaration.terms.role
            if declaration.is_staged:
                return replace(declared, pods=0, roles=0)
            if declared.pods or declared.roles:
                return declared
        elif key and not (root.pods or root.roles):
            what = f"{key.kind.replace('.', ' of ', 1)} named {key.path}"
            self._fault = cause("group-not-read" if entry else "missing", what=what)
        self._said[GANG_SIZE] = {str(each.pods) for each in own if waiting and each.pods}
        return root

    def _hear(self, view: Object) -> None:
        """Moorage's own annotations may stand on the object that declares a gang."""
        for name in GANG_REQUIRE, GANG_PREFER, GANG_GRACE:
            if name in view.metadata.annotations:
                self._said[name].add(view.metadata.annotations[name])

    def _disagreement(self) -> Cause | None:
        for name in GANG_SIZE, GANG_REQUIRE, GANG_PREFER:
            if len(values := self._said.get(name, ())) > 1:
                what = "its size" if self._memberships and name == GANG_SIZE else name
                return cause(
                    "gang-disagrees", gang=self._gang, name=what, values=tuple(sorted(values))
                )
        return None

    def _two_queues(self) -> Cause | None:
        if not (books := self._state.fleet.queues):
            return None
        pods = (self._members.running | self._members.waiting).values()
        accounts = {books.tree.account_for(*team) for team in set(map(team_of, pods))}
        if len(accounts) < 2:
            return None
        one, other, *_ = map(shares.named, sorted(accounts, key=lambda each: each.name))
        return cause("gang-in-two-queues", gang=self._gang, queue=one, other=other)

    def _succeeded(self) -> dict[Key, Pod]:
        """With no member running a gang starts anew, unless it is known to be the same run."""
        members = self._members
        counts = members.running or any(each.counts_succeeded for each in self._memberships)
        return members.succeeded if counts else {}

    def _has_roles(self) -> bool:
        return bool(
            self._root.roles
            or self._declaration.terms.roles
            or any(self._paths.values())
            or any(len(each.roles) > 1 for each in self._memberships)
        )

    def _tree(self, absent: Container[Key] = (), waiting: Collection[Key] = ()) -> RoleMembers:
        """Sort the members into roles. Running ones given as `waiting` replace those that wait."""
        require, prefer = (min(self._said[n], default="") for n in (GANG_REQUIRE, GANG_PREFER))
        tree = RoleMembers(replace(self._root, require=require, prefer=prefer))
        members, objects, has_roles = self._members, self._state.objects, self._has_roles()
        unplaced = {key: members.running[key] for key in waiting} or members.waiting
        for own in unplaced, members.running, self._succeeded():
            # The oldest first, so that the order of the roles does not depend on a snapshot.
            for key in sorted(own, key=lambda key: objects[key].created) if has_roles else own:
                for role in tree.along(self._path(own[key])) if has_roles else (tree,):
                    if own is unplaced:
                        role.waiting.append(key)
                    elif own is not members.running:
                        role.succeeded += 1
                    elif key not in absent:
                        role.running[key] = own[key].spec.node_name
        return tree

    def _path(self, pod: Pod) -> Path:
        if group := pod.spec.scheduling_group:
            return self._paths.get(group.pod_group_name, ())
        own = membership.roles[1:] if (membership := membership_of(pod)) else ()
        return [*selected(self._declaration.terms, pod.metadata.labels), *own]

    def _lacking(self, asked: GangConstraints) -> Cause:
        """Name a role that lacks pods, if it has any. One that is optional is named last."""
        for role in sorted(asked.roles, key=lambda each: each.is_optional):
            if roles.feasible(role, role.members) is None:
                return lacks_pods(self._gang, role.name, min(role.members))
        return cause("gang-lacks-roles", gang=self._gang)


def lacks_pods(gang: Key, role: str, member: Key) -> Cause:
    """Say that a member's role is incomplete."""
    return cause("role-incomplete", gang=gang, role=explain.role_of(role, member.name))


def _role_of(group: PodGroup | CompositePodGroup) -> Role:
    key = next((each.key for each in group.spec.scheduling_constraints.topology), "")
    role = Role(group.metadata.name, require=key, replica=group.kind)
    if isinstance(group, CompositePodGroup):
        together = group.spec.scheduling_policy.gang
        return replace(role, pods=1, roles=together.min_group_count if together else 0)
    policy = group.spec.scheduling_policy.gang
    return replace(role, pods=policy.min_count if policy else 1)


def _number(text: str) -> int:
    """Return 0 for a text that is no number."""
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else 0


def _unfit(why: Cause) -> Unplaced:
    return Unplaced(why, category=Category.GANG.value)
