"""The argument KIND/NAME."""

import click

from moorage_objects.validation.names import is_subdomain
from moorage_schemas._kinds import KINDS
from moorage_schemas._meta import Key

_ALSO = {"ResourceClaim": ("claim", "claims")}


class Target(click.ParamType[Key]):
    """Gives a key with no namespace. A kind is spelled in any way that kubectl takes."""

    name = "target"

    def __init__(self, *kinds: str) -> None:
        self._kinds = kinds

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Key:
        word, _, name = value.partition("/")
        for kind in (KINDS[each] for each in self._kinds):
            spellings = (
                kind.name.lower(),
                kind.plural,
                *kind.short_names,
                *_ALSO.get(kind.name, ()),
            )
            if word.lower().removesuffix(f".{kind.group}") in spellings and is_subdomain(name):
                return Key(kind.name, "", name)
        forms = " or ".join(f"{kind.lower()}/NAME" for kind in self._kinds)
        raise click.BadParameter(f"must be {forms}", ctx, param)
