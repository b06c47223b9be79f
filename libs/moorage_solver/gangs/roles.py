"""Works out what the roles of a gang need, given the members that are at hand."""

from collections.abc import Iterator, Set

from moorage_schemas.meta import Key
from moorage_solver.gangs.members import GangConstraints


def feasible(terms: GangConstraints, at_hand: Set[Key]) -> GangConstraints | None:
    """Return the terms without the roles that lack members, or None if they cannot be met so.

    In the result `members` are those that could be placed, and `needed` allows for the roles.
    """
    own, roles = set(at_hand), []
    for role in terms.roles:
        own -= role.members
        if kept := feasible(role, role.members & at_hand):
            roles.append(kept)
    sizes = sorted(role.needed for role in roles if not role.is_optional)
    members = frozenset(own.union(*(role.members for role in roles)))
    needed = max(terms.needed, sum(sizes[: terms.roles_needed]))
    if needed and roles and not own:  # whichever member is placed, its whole role is
        needed = max(needed, min(role.needed for role in roles))
    if len(sizes) < terms.roles_needed or len(members) < needed:
        return None
    return terms._replace(needed=needed, roles=tuple(roles), members=members)


def tightened(terms: GangConstraints, needed: int) -> GangConstraints:
    """Return feasible terms with at least so many needed, and what follows for each role."""
    needed = max(needed, terms.needed)
    spare = len(terms.members) - needed
    roles = tuple(tightened(role, len(role.members) - spare) for role in terms.roles)
    # Where everyone is needed, a role that asks for no domain adds nothing.
    if not spare and not any(role.require or role.prefer or role.roles for role in roles):
        return terms._replace(needed=needed, roles=(), roles_needed=0)
    return terms._replace(needed=needed, roles=roles)


def confined(terms: GangConstraints, members: frozenset[Key], key: str) -> GangConstraints:
    """Return feasible terms that keep some members in one domain, if their roles allow for that."""
    members &= terms.members
    for at, role in enumerate(terms.roles):
        if members <= role.members:
            roles = (*terms.roles[:at], confined(role, members, key), *terms.roles[at + 1 :])
            return terms._replace(roles=roles)
    clique = GangConstraints(0, key, members=members, is_optional=True)
    if terms.require == key or len(members) < 2:
        return terms
    if members != terms.members:
        is_apart = all(members.isdisjoint(role.members) for role in terms.roles)
        return terms._replace(roles=(*terms.roles, clique)) if is_apart else terms
    if not (terms.require or terms.beside):
        return terms._replace(require=key)
    inner = clique._replace(roles=terms.roles, roles_needed=terms.roles_needed, is_optional=False)
    return terms._replace(roles=(inner,), roles_needed=1)


def descendants(terms: GangConstraints) -> Iterator[GangConstraints]:
    """Yield all roles at any depth, each before its own."""
    for role in terms.roles:
        yield role
        yield from descendants(role)
