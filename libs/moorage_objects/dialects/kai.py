"""KAI Scheduler's PodGroup, whose subgroups form a tree."""

from collections.abc import Sequence

from msgspec.structs import replace

from moorage_objects import refusals
from moorage_objects.dialects.dialect import (
    Declaring,
    DeclaringKind,
    Dialect,
    Markers,
    kind_of,
    one_of,
)
from moorage_schemas.gangs import MAX_ROLE_DEPTH, Declaration, Membership, Role, RoleTemplate
from moorage_schemas.meta import Partial
from moorage_schemas.scheduling import MAX_GANG

_KAI = "kai.scheduler/"
_POD_GROUP = kind_of("PodGroup", "scheduling.run.ai", "v2alpha2")


def _asked(markers: Markers) -> Role:
    return Role(
        pods=markers.number(f"{_KAI}batch-min-member"),
        require=markers.get(f"{_KAI}topology-required-placement"),
        prefer=markers.get(f"{_KAI}topology-preferred-placement"),
    )


def _member(markers: Markers) -> Membership | None:
    if not (name := markers.annotations.get("pod-group-name")):
        return None
    return Membership(
        f"kai/{name}", (_asked(markers),), (_POD_GROUP.name, name), counts_succeeded=True
    )


def segment(markers: Markers) -> Role:
    """Return what each segment of a workload's pod template asks for."""
    return Role(
        "segment",
        markers.number(f"{_KAI}segment-size"),
        require=markers.get(f"{_KAI}segment-topology-required-placement"),
        prefer=markers.get(f"{_KAI}segment-topology-preferred-placement"),
    )


class _TopologyConstraint(Partial, frozen=True):
    required_topology_level: str = ""  # the key of a node label
    preferred_topology_level: str = ""


class _Group(Partial, frozen=True):
    name: str = ""
    parent: str = ""
    min_member: int = 0
    min_sub_group: int | None = None
    topology_constraint: _TopologyConstraint = _TopologyConstraint()

    def template(
        self, groups: "Sequence[_Group]", depth: int = 0
    ) -> tuple[RoleTemplate, list[str]]:
        """Return the group as a role, and its name with those of all groups under it."""
        own = (each for each in groups if each.parent == self.name and depth < MAX_ROLE_DEPTH)
        inner = [each.template(groups, depth + 1) for each in own]
        names = [self.name, *(name for _, below in inner for name in below)]
        needed = sum(not template.role.is_optional for template, _ in inner)
        needed = needed if self.min_sub_group is None else min(needed, self.min_sub_group)
        # Only a group without subgroups has a number of pods.
        pods, topology = 0 if inner else self.min_member, self.topology_constraint
        keys = topology.required_topology_level, topology.preferred_topology_level
        role = Role(self.name, pods, needed, *keys, is_optional=not (pods or needed))
        selector = one_of(f"{_KAI}subgroup-name", names)
        return RoleTemplate(role, selector, roles=tuple(each for each, _ in inner)), names


class _PodGroupSpec(_Group, frozen=True):
    sub_groups: tuple[_Group, ...] = ()
    preemptibility: str = ""
    queue: str = ""


class _PodGroup(Declaring, frozen=True):
    spec: _PodGroupSpec = _PodGroupSpec()

    def declaration(self) -> Declaration:
        spec, given = self.spec, [each.name for each in self.spec.sub_groups]
        if len(given) > MAX_GANG or len({"", *given}) <= len(given):
            why = f"must be at most {MAX_GANG:,}, each with a name of its own"
            raise refusals.bad_request(f"spec.subGroups: {why}")
        terms, names = replace(spec, name="").template(spec.sub_groups)
        if lost := sorted(set(given) - set(names)):
            why = f"the parents of {lost[0]} are missing, form a circle or are too deep"
            raise refusals.bad_request(f"spec.subGroups: {why}")
        is_protected = spec.preemptibility == "non-preemptible"
        return Declaration(
            f"kai/{self.metadata.name}",
            RoleTemplate(
                replace(terms.role, pods=max(1, terms.role.pods), is_optional=False),
                roles=terms.roles,
            ),
            is_elastic=not given,
            not_honoured=("preemptibility",) if is_protected else (),
            queue=spec.queue,
        )


KAI = Dialect(
    _member,
    (DeclaringKind(_POD_GROUP, _PodGroup),),
    {"gpu-fraction": (), "gpu-memory": (), f"{_KAI}preemptibility": ("preemptible",)},
    _asked,
    queue=(f"{_KAI}queue", "runai/queue"),
)
