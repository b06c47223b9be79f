"""Says why a gang waits, or why it went where it did."""

from moorage_schemas.causes import Cause, cause
from moorage_schemas.meta import Key
from moorage_solver.categories import Category
from moorage_solver.gangs.gang import Gang
from moorage_solver.gangs.members import GangPlacement
from moorage_solver.pods.placement import Unplaced

_MOST_SHAPES = 8  # that get a line of their own, for each costs a pass over the fleet


def gist(gang: Gang) -> Cause:
    """Return why a gang was not placed, without the details, which are costly to work out."""
    if gang.over_quota:
        why = gang.over_quota.cause
        if why.code == "queue-limit":
            return cause("gang-over-limit", queue=why.get("queue"), what=why.get("what"))
        return cause("gang-over-quota", quota=why.get("quota"), what=why.get("what"))
    code = "gang-undecided" if gang.is_undecided else "gang-does-not-fit"
    return cause(code, needed=gang.constraints.needed, key=gang.constraints.require)


def why_not(key: Key, gang: Gang) -> Unplaced:
    """Say how many members would fit, and why the next would not. Call it after `Gang.place`."""
    constraints, reason = gang.constraints, gist(gang)
    category = Category.QUOTA if gang.over_quota else Category.GANG
    lines = [cause("not-ruled-out")] if gang.is_undecided else []
    if gang.placer.effort.is_spent:
        return Unplaced(reason.with_details(*lines), category=category.value)
    fit, domain, member, why = gang.nearest()
    code = "needs-more-room" if constraints.beside or constraints.is_optional else "needs-room"
    if constraints.is_optional and constraints.needed == 1:
        code = "needs-spare-room"
    needs, label = cause(code, gang=key, needed=constraints.needed), constraints.require
    if fit >= constraints.needed and constraints.roles:
        lines.append(_of_roles(gang, needs))
        return Unplaced(reason.with_details(*lines), category=category.value)
    if label and domain is None:
        is_known = bool(gang.fleet.domains.of(label).keys() - {None})
        lines.append(
            cause("no-domain-has-room" if is_known else "no-such-label", needs=needs, key=label)
        )
        why = why if fit == 0 else None
    elif domain and domain.labels:
        name = domain.labels[0][1]
        lines.append(cause("roomiest-domain", needs=needs, key=label, domain=name, fit=fit))
    else:
        lines.append(cause("room-for", needs=needs, fit=fit))
    for shape in gang.shapes[:_MOST_SHAPES]:
        # The other shapes may supply some of those that are needed.
        if (pods := constraints.needed - (len(gang.members) - len(shape.members))) > 0:
            lines += gang.placer.wrong_places(shape.own, pods)
    if member and why:
        code = "for-next-member" if fit else "for-member"
        lines.append(cause(code, pod=member.key.name, details=(why.cause,)))
    return Unplaced(reason.with_details(*lines), category=category.value)


def _of_roles(gang: Gang, needs: Cause) -> Cause:
    """Name the role that has no room, in a gang that would fit if its roles asked for nothing."""
    role, before = gang.hardest_role or (gang.constraints.roles[0], 0)
    pod = next(each.key.name for each in gang.members if each.key in role.members)
    is_known = not role.require or gang.fleet.domains.of(role.require).keys() - {None}
    return cause(
        "role-has-no-room" if is_known else "role-has-no-label",
        needs=needs,
        role=role_of(role.name, pod),
        needed=role.needed,
        within=cause("within-one", key=role.require) if role.require else None,
        beside=cause("beside-roles", roles=before) if before else None,
    )


def role_of(name: str, pod: str) -> Cause:
    """Name a role by one of its pods, since the replicas of a role share its name."""
    return cause("role", name=name, pod=pod) if name else cause("unnamed-role", pod=pod)


def why_there(key: Key, gang: Gang, gang_placement: GangPlacement) -> tuple[Cause, ...]:
    """Return what to add to each member's explanation, which is nothing for a plain gang of one."""
    constraints, count = gang.constraints, len(gang_placement.placements)
    labels = tuple(f"{label}={value}" for label, value in gang_placement.labels)
    notes = []
    if labels:
        notes.append(
            cause("within-as-rest" if constraints.beside else "within-smallest", labels=labels)
        )
    if constraints.prefer and constraints.prefer not in dict(gang_placement.labels):
        notes.append(cause("none-preferred", key=constraints.prefer))
    if count > 1:
        return (cause("placed-with-gang", others=count - 1, gang=key, notes=tuple(notes)),)
    return (cause("placed-as-member", gang=key, notes=tuple(notes)),) if notes else ()
