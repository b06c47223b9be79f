"""Says why a gang waits, or why it went where it did."""

from moorage_schemas._meta import Key
from moorage_solver.gang import Gang, Seating
from moorage_solver.misses import Category, plural
from moorage_solver.placement import Unplaced
from moorage_solver.tenants import spoken


def cause(gang: Gang) -> str:
    """Of a gang that was not seated. It costs nothing, unlike the explanation."""
    if gang.over_quota:
        return f"gang {gang.over_quota.cause}"
    within = f" within one {gang.terms.require}" if gang.terms.require else ""
    return f"{'undecided: ' * gang.is_undecided}gang of {gang.terms.needed} does not fit{within}"


def why_not(key: Key, gang: Gang) -> Unplaced:
    terms, reason = gang.terms, cause(gang)
    category = Category.QUOTA if gang.over_quota else Category.GANG
    lines = ["Undecided: no seating was found, but not all were ruled out."] * gang.is_undecided
    seated, domain, member, why = gang.nearest()
    more = "more " * bool(terms.beside)
    needs = f"The {spoken(key)} needs room for {plural(terms.needed, more + 'pod')}"
    if terms.require and domain is None:
        lines.append(f"{needs} within one {terms.require}, and {_no_domain(gang)}.")
        why = why if seated == 0 else None
    elif domain and domain.labels:
        at = f"{domain.labels[0][1]}, the roomiest, has room for {seated}"
        lines.append(f"{needs} within one {terms.require}, and {at}.")
    else:
        lines.append(f"{needs}, and there is room for {seated}.")
    if member and why:
        lines.append(
            f"{'If those were placed, then for' if seated else 'For'} pod {member.key.name}:"
        )
        lines += (f"  {line}" for line in why.explanation.splitlines())
    return Unplaced(reason, "\n".join(lines), category=category.value)


def why_there(key: Key, gang: Gang, seating: Seating) -> str:
    terms, count = gang.terms, len(seating.seats)
    within = " and ".join(f"{label}={value}" for label, value in seating.labels)
    if count == 1 and not (within or terms.prefer):
        return ""
    together = f"with {plural(count - 1, 'other pod')} of" if count > 1 else "as one of"
    text = f"It was placed {together} {spoken(key)}"
    if within:
        text += (
            f", within {within}, {'as the rest are' if terms.beside else 'the smallest that fits'}"
        )
    if terms.prefer and terms.prefer not in dict(seating.labels):
        text += f". No single {terms.prefer} had room for them"
    return f"{text}."


def _no_domain(gang: Gang) -> str:
    label = gang.terms.require
    if not any(label in each.labels for each in gang.fleet.machines.values()):
        return "no node has that label"
    return "none has room for any"
