"""Results on stdout, the rest on stderr."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

import click
import msgspec

from moorage_schemas.causes import conditions
from moorage_schemas.meta import Json
from moorage_schemas.quantity import UNIT

# With the marks that turn the direction of text round, and Unicode's own line ends.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_FORMULA = re.compile(r"\s*[-=+@]")


def printable(text: str) -> str:
    """Return a text without the characters by which it could drive the terminal."""
    return _CONTROL.sub("\ufffd", text)


def say(text: str = "") -> None:
    click.echo(printable(text))


def note(text: str) -> None:
    click.echo(printable(text), err=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(header), *([" ".join(str(cell).split("\n")) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    say("\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def csv_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print CSV. Text that a spreadsheet would take for a formula gets an apostrophe before it."""

    def cell(value: object) -> object:
        if isinstance(value, float):
            return f"{value:.12f}".rstrip("0").removesuffix(".")
        if not isinstance(value, str):
            return value
        # Spreadsheets of some languages begin a new cell at a semicolon or a tab.
        parts = re.split("(?<=[;\t\n])", printable(value))
        return "".join(f"'{part}" if _FORMULA.match(part) else part for part in parts)

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *(map(cell, row) for row in rows)])
    click.echo(text.getvalue(), nl=False)


def amount(resource: str, nanos: int) -> str:
    """Return an amount of a resource for people, such as `23.5Gi` of memory or `1.5` CPUs."""
    value = nanos / UNIT
    if resource != "memory" and not resource.startswith("hugepages-"):
        return f"{round(value, 3):.10g}"
    power = min(5, max(0, int(value).bit_length() - 1) // 10)
    return f"{round(value / 1024**power, 1):g}{('', 'Ki', 'Mi', 'Gi', 'Ti', 'Pi')[power]}"


def duration(seconds: float) -> str:
    """Return a length of time in its two largest units, such as `1h30m`."""
    if seconds < 59.95:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days}d{hours}h" if days else f"{hours}h{minutes}m" if hours else f"{minutes}m{rest}s"


def structured(value: object, form: str) -> None:
    """Print a value in the form `json` or `yaml`."""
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
