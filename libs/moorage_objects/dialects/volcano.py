"""Volcano's PodGroup, and the HyperNodes that its topology refers to."""

from collections.abc import Iterator

from msgspec.structs import replace

from moorage_objects.dialects.dialect import (
    Declaring,
    DeclaringKind,
    Dialect,
    Markers,
    kind_of,
    one_of,
)
from moorage_schemas.gangs import TIER, Declaration, Membership, Role, RoleTemplate, Switch
from moorage_schemas.meta import Partial
from moorage_schemas.neighbours import LabelSelector

TASK = "volcano.sh/task-spec"
_MINIMUM = "scheduling.volcano.sh/group-min-member"
_POD_GROUP = kind_of("PodGroup", "scheduling.volcano.sh", "v1beta1")
_HYPER_NODE = kind_of("HyperNode", "topology.volcano.sh", "v1alpha1", namespaced=False)


def _member(markers: Markers) -> Membership | None:
    name = markers.get("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
    if not name:
        return None
    roles = (Role(pods=markers.number(_MINIMUM)),)
    return Membership(f"volcano/{name}", roles, (_POD_GROUP.name, name), counts_succeeded=True)


class NetworkTopology(Partial, frozen=True):
    """How far apart in the network the pods of a job or of a part may be."""

    mode: str = "hard"
    highest_tier_allowed: int | None = None
    highest_tier_name: str = ""


def within(topology: NetworkTopology | None, role: Role) -> Role:
    """Return a role with a topology. In either mode Volcano likes the lowest tier best."""
    if topology is None:
        return role
    number, lowest = topology.highest_tier_allowed, f"{TIER}1"
    tier = f"{TIER}{number}" if number is not None else ""
    tier = f"{TIER}named {topology.highest_tier_name}" if topology.highest_tier_name else tier
    require = "" if topology.mode == "soft" else tier
    return replace(role, require=require, prefer="" if require == lowest else lowest)


class _SubGroupPolicy(Partial, frozen=True):
    name: str = ""
    sub_group_size: int = 1
    min_sub_groups: int = 0
    label_selector: LabelSelector = LabelSelector()
    match_label_keys: tuple[str, ...] = ()
    network_topology: NetworkTopology | None = None

    def template(self) -> RoleTemplate:
        """Return a role that has one of its own for each subgroup."""
        one = within(self.network_topology, Role(self.name, self.sub_group_size))
        every = Role(self.name, roles=self.min_sub_groups, is_optional=not self.min_sub_groups)
        return RoleTemplate(
            every, self.label_selector, roles=(RoleTemplate(one, by=self.match_label_keys),)
        )


class _PodGroupSpec(Partial, frozen=True):
    min_member: int = 0
    queue: str = ""
    min_task_member: dict[str, int] = {}
    network_topology: NetworkTopology | None = None
    sub_group_policy: tuple[_SubGroupPolicy, ...] = ()

    def roles(self) -> Iterator[RoleTemplate]:
        """Yield the tasks that have a minimum, with their subgroups, and then other subgroups."""
        policies, tasks = list(self.sub_group_policy), self.min_task_member
        # Volcano drops the tasks' minimums where they add up to more than the job's.
        for task, pods in tasks.items() if sum(tasks.values()) <= self.min_member else ():
            own = [each for each in policies if each.label_selector.match_labels.get(TASK) == task]
            if pods and all(TASK in each.label_selector.match_labels for each in policies):
                policies = [each for each in policies if each not in own]
                inner = tuple(each.template() for each in own)
                role = Role(task, pods, sum(not each.role.is_optional for each in inner))
                yield RoleTemplate(role, one_of(TASK, [task]), roles=inner)
        yield from (each.template() for each in policies)


class _PodGroup(Declaring, frozen=True):
    spec: _PodGroupSpec = _PodGroupSpec()

    def declaration(self) -> Declaration:
        spec, roles = self.spec, tuple(self.spec.roles())
        needed = sum(not each.role.is_optional for each in roles)
        role = within(spec.network_topology, Role("", max(1, spec.min_member), needed))
        selectors = (each.label_selector.match_labels for each in spec.sub_group_policy)
        overlap = spec.min_task_member and not all(TASK in each for each in selectors)
        return Declaration(
            f"volcano/{self.metadata.name}",
            RoleTemplate(role, roles=roles),
            is_elastic=not roles,
            not_honoured=("minTaskMember beside subGroupPolicy",) if overlap else (),
            queue=spec.queue,
        )


class _Match(Partial, frozen=True):
    name: str = ""
    pattern: str = ""


class _MemberSelector(Partial, frozen=True):
    exact_match: _Match | None = None
    regex_match: _Match | None = None
    label_match: LabelSelector | None = None


class _Member(Partial, frozen=True):
    type: str = ""
    selector: _MemberSelector = _MemberSelector()


class _HyperNodeSpec(Partial, frozen=True):
    tier: int = 0
    tier_name: str = ""
    members: tuple[_Member, ...] = ()


class _HyperNode(Declaring, frozen=True):
    spec: _HyperNodeSpec = _HyperNodeSpec()

    def declaration(self) -> Declaration:
        spec = self.spec
        nodes = [each.selector for each in spec.members if each.type == "Node"]
        lower = [each.selector for each in spec.members if each.type == "HyperNode"]
        switch = Switch(
            spec.tier,
            tuple(each.exact_match.name for each in nodes if each.exact_match),
            tuple(each.regex_match.pattern for each in nodes if each.regex_match),
            tuple(each.label_match for each in nodes if each.label_match),
            tuple(each.exact_match.name for each in lower if each.exact_match),
            tuple(each.regex_match.pattern for each in lower if each.regex_match),
        )
        names = {f"{TIER}named {spec.tier_name}": f"{TIER}{spec.tier}"} if spec.tier_name else {}
        return Declaration(levels=names, switch=switch)


VOLCANO = Dialect(
    _member,
    (DeclaringKind(_POD_GROUP, _PodGroup), DeclaringKind(_HYPER_NODE, _HyperNode)),
    {
        "volcano.sh/numa-topology-policy": ("none",),
        "volcano.sh/preemptable": ("true",),
        "volcano.sh/vgpu-use-gpuuuid": (),
        "volcano.sh/vgpu-nouse-gpuuuid": (),
    },
    lambda markers: Role(pods=markers.number(_MINIMUM)),
    queue=("scheduling.volcano.sh/queue-name", "volcano.sh/queue-name"),
)
