"""Flags for what a cell is fed: files, and the settings that affect decisions."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import click
from msgspec.structs import replace

from moorage_cli import output
from moorage_cli.exits import BadInput
from moorage_cli.options import option
from moorage_objects.manifests import BadManifests, Manifest, read_manifests
from moorage_schemas._commands import Settings

SettingsChange = Callable[[Settings], Settings]
_Command = Callable[..., None]


class Files(NamedTuple):
    paths: tuple[str, ...]
    namespace: str

    def read(self) -> list[Manifest]:
        try:
            read = read_manifests(self.paths, self.namespace)
        except BadManifests as error:
            raise BadInput(output.printable(str(error))) from None
        for line in read.notes:
            output.note(f"Note: {line}")
        return read.objects


def file_options(command: _Command) -> _Command:
    """Gives the command `files`. Paths after the last -f are taken too, for shell patterns."""

    @option("-f", "--filename", multiple=True, metavar="PATH", help="A file, a folder or -.")
    @click.argument("more", nargs=-1, metavar="[PATH]...")
    @option("-n", "--namespace", default="default", help="For objects that name none.")
    @wraps(command)
    def with_files(
        filename: tuple[str, ...], more: tuple[str, ...], namespace: str, **rest: Any
    ) -> None:
        if more and not filename:
            raise click.UsageError("give the manifests with -f PATH")
        command(files=Files(filename + more, namespace), **rest)

    return with_files


def settings_options(command: _Command) -> _Command:
    """Gives the command `settings`, which changes only those that the flags name."""

    @option(
        "--policy",
        type=click.Choice(["pack", "spread", "first-fit"]),
        help="How to choose among nodes that fit. A new cell has pack; a cell keeps its own.",
    )
    @wraps(command)
    def with_settings(policy: str | None, **rest: Any) -> None:
        given: dict[str, Any] = {"policy": policy} if policy else {}
        command(settings=lambda settings: replace(settings, **given), **rest)

    return with_settings
