"""Says why a gang waits, or why it went where it did."""

from moorage_schemas.meta import Key
from moorage_schemas.text import plural
from moorage_solver.categories import Category
from moorage_solver.gangs.gang import Gang, GangPlacement
from moorage_solver.pods.placement import Unplaced
from moorage_solver.pods.standing import display_name


def cause(gang: Gang) -> str:
    """Of a gang that was not seated. It costs nothing, unlike the explanation."""
    if gang.over_quota:
        return f"gang {gang.over_quota.cause}"
    within = f" within one {gang.constraints.require}" if gang.constraints.require else ""
    return (
        f"{'undecided: ' * gang.is_undecided}gang of {gang.constraints.needed} does not fit{within}"
    )


def why_not(key: Key, gang: Gang) -> Unplaced:
    constraints, reason = gang.constraints, cause(gang)
    category = Category.QUOTA if gang.over_quota else Category.GANG
    lines = ["Undecided: no seating was found, but not all were ruled out."] * gang.is_undecided
    seated, domain, member, why = gang.nearest()
    more = "more " * bool(constraints.beside)
    needs = f"The {display_name(key)} needs room for {plural(constraints.needed, more + 'pod')}"
    if constraints.require and domain is None:
        lines.append(f"{needs} within one {constraints.require}, and {_no_domain(gang)}.")
        why = why if seated == 0 else None
    elif domain and domain.labels:
        at = f"{domain.labels[0][1]}, the roomiest, has room for {seated}"
        lines.append(f"{needs} within one {constraints.require}, and {at}.")
    else:
        lines.append(f"{needs}, and there is room for {seated}.")
    if member and why:
        lines.append(
            f"{'If those were placed, then for' if seated else 'For'} pod {member.key.name}:"
        )
        lines += (f"  {line}" for line in why.explanation.splitlines())
    return Unplaced(reason, "\n".join(lines), category=category.value)


def why_there(key: Key, gang: Gang, gang_placement: GangPlacement) -> str:
    constraints, count = gang.constraints, len(gang_placement.placements)
    within = " and ".join(f"{label}={value}" for label, value in gang_placement.labels)
    if count == 1 and not (within or constraints.prefer):
        return ""
    together = f"with {plural(count - 1, 'other pod')} of" if count > 1 else "as one of"
    text = f"It was placed {together} {display_name(key)}"
    if within:
        why = "as the rest are" if constraints.beside else "the smallest that fits"
        text += f", within {within}, {why}"
    if constraints.prefer and constraints.prefer not in dict(gang_placement.labels):
        text += f". No single {constraints.prefer} had room for them"
    return f"{text}."


def _no_domain(gang: Gang) -> str:
    label = gang.constraints.require
    if not any(label in each.labels for each in gang.fleet.nodes.values()):
        return "no node has that label"
    return "none has room for any"
