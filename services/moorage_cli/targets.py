"""The argument KIND/NAME."""

import click

from moorage_objects.validation.names import is_subdomain
from moorage_schemas.kinds import KINDS
from moorage_schemas.meta import Key

DEVICE = "Device"  # not a kind of object; its name may have a driver and a pool before it
_ALSO = {"ResourceClaim": ("claim", "claims")}


class Target(click.ParamType[Key]):
    """Gives a key with no namespace. A kind is spelled in any way that kubectl takes."""

    name = "target"

    def __init__(self, *kinds: str) -> None:
        self._kinds = kinds

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Key:
        """Return the key of the object that the text names."""
        word, _, name = value.partition("/")
        if DEVICE in self._kinds and word.lower() in ("device", "devices") and name:
            return Key(DEVICE, "", name)
        for kind in (KINDS[each] for each in self._kinds if each != DEVICE):
            spellings = (
                kind.name.lower(),
                kind.plural,
                *kind.short_names,
                *_ALSO.get(kind.name, ()),
            )
            if word.lower().removesuffix(f".{kind.group}") in spellings and is_subdomain(name):
                return Key(kind.name, "", name)
        forms = ", ".join(kind.lower() for kind in self._kinds)
        raise click.BadParameter(f"must be KIND/NAME, where KIND is one of {forms}", ctx, param)
