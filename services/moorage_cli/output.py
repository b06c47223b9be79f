"""Results on stdout, the rest on stderr."""

import re
from collections.abc import Iterable, Sequence

import click
import msgspec

from moorage_schemas.causes import conditions
from moorage_schemas.meta import Json

# With the marks that turn the direction of text round, and Unicode's own line ends.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Users' text must not be able to drive the terminal."""
    return _CONTROL.sub("\ufffd", text)


def say(text: str = "") -> None:
    click.echo(printable(text))


def note(text: str) -> None:
    click.echo(printable(text), err=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(header), *([" ".join(str(cell).split("\n")) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    say("\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def structured(value: object, form: str) -> None:
    """`form` is json or yaml."""
    encoded = msgspec.json.encode(value)
    if form == "json":
        text = msgspec.json.format(encoded, indent=2).decode()
        click.echo(_CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text))
    else:
        import yaml

        is_plain = not _CONTROL.search(encoded.decode())  # or else all but ASCII is escaped
        plain = msgspec.json.decode(encoded)
        dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
        text = yaml.dump(plain, Dumper=dumper, allow_unicode=is_plain, sort_keys=False)
        click.echo(text, nl=False)


def object_list(bodies: Iterable[bytes]) -> Json:
    """Return stored objects as a List, as claim-api would show them."""
    items = [msgspec.Raw(conditions.shown(body.decode(), None)) for body in bodies]
    return {"apiVersion": "v1", "kind": "List", "items": items}
