"""The arguments KIND/NAME and KIND NAME."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import click

from moorage_objects.conform import did_you_mean
from moorage_objects.dialects.table import DECLARING_KINDS
from moorage_schemas.kinds import KINDS, Kind
from moorage_schemas.meta import Object

# These two are no kinds of object. A device's name may have a driver and a pool before it.
DEVICE = Kind("Device", "devices", Object)
GANG = Kind("Gang", "gangs", Object, namespaced=True)

_KNOWN = (*KINDS.values(), DEVICE, GANG, *(each.kind for each in DECLARING_KINDS.values()))
_ALSO = {
    "ResourceClaim": ("claim", "claims"),
    "ResourceSlice": ("slice", "slices"),
    "PodGroup": ("pg",),
}
_NAME = re.compile(r"[-.:\w]{1,253}", re.ASCII)


class Target(NamedTuple):
    """An object as it was typed. Its kind is spelled in any way that kubectl takes."""

    word: str
    name: str

    @classmethod
    def of(cls, words: tuple[str, ...]) -> "Target":
        """Return the target that one or two arguments name. Raises `UsageError`."""
        word, _, name = "/".join(words).partition("/")
        is_device = word.lower() in _spellings(DEVICE)
        if len(words) > 2 or not (name and (is_device or _NAME.fullmatch(name))):
            advice = "; give its namespace with -n" if name.count("/") == 1 else ""
            raise click.UsageError(f"name one object, as KIND/NAME or KIND NAME{advice}")
        return cls(word.lower(), name)

    def kind(self, custom: Callable[[], Iterable[Kind]]) -> Kind:
        """Return its kind. `custom` gives the cell's own kinds, and is called only if need be."""
        for kinds in (lambda: _KNOWN, custom):
            for kind in kinds():
                if self.word in _spellings(kind):
                    return kind
        names = [kind.name.lower() for kind in (*KINDS.values(), DEVICE, GANG)]
        hint = did_you_mean(self.word, names) or f"; there are {', '.join(names)}"
        raise click.UsageError(f"the cell has no kind {self.word!r}{hint}")


def _spellings(kind: Kind) -> set[str]:
    words = kind.name_in().lower(), kind.plural, *kind.short_names, *_ALSO.get(kind.name, ())
    suffixes = "", f".{kind.group}", *(f".{version}.{kind.group}" for version in kind.versions)
    return {word + suffix for word in words for suffix in suffixes}
