"""Selectors that name their devices, as by a UUID, and the stand-ins that they have in common.

A selector's stand-in compares the attribute with `NOBODY` in place of the names. On a device that
has none of those values the two give the same answer, or the same error.
"""

from functools import lru_cache

from moorage_solver.selectors.selection import facts_of

NOBODY = "(nobody)"


@lru_cache(maxsize=4096)
def stand_in(expression: str, attribute: str) -> str | None:
    """Return the stand-in for a selector that requires an attribute to be one of some strings.

    There is none if those are spelled with escapes, or if the selector has other uses for them.
    """
    from moorage_solver.selectors import cel

    selector, text = cel.selector(expression), expression
    if (names := selector.compared(attribute)) != selector.required.get(attribute):
        return None
    for name in sorted(names):
        for quote in "\"'":
            text = text.replace(f"{quote}{name}{quote}", f'"{NOBODY}"')
    try:
        other = cel.selector(text)
    except cel.SelectorError:
        return None
    is_nameless = other.compared(attribute) == {NOBODY}
    return text if is_nameless and other.outline(attribute) == selector.outline(attribute) else None


@lru_cache(maxsize=4096)
def tells_apart(expression: str, attribute: str) -> bool:
    """Tell whether it may matter to a selector which string, other than `NOBODY`, a device has."""
    from moorage_solver.selectors import cel

    facts = facts_of((expression,))
    if facts.reads is not None and attribute not in facts.reads:
        return False
    selector = cel.selector(expression)
    return not (selector.compared(attribute) <= {NOBODY} and selector.only_compares(attribute))
