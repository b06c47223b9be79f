"""Flags for what a cell is fed: files, and the settings that affect decisions."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from itertools import count
from typing import Any, NamedTuple

import click
from msgspec import UNSET
from msgspec.structs import replace

from moorage_cli import output
from moorage_cli.exits import BadInput
from moorage_cli.options import option
from moorage_cli.progress import Progress
from moorage_objects.manifests import Fleet, Manifest, Manifests, read_manifests
from moorage_objects.refusals import BadManifests
from moorage_schemas.commands import Settings
from moorage_solver.inventory.locality import ALIASED, check_aliases
from moorage_solver.ranking.policies import POLICIES

SettingsChange = Callable[[Settings], Settings]
_Command = Callable[..., None]
_MOST_NAMED = 20
_MANY = 1000  # objects, which take over a second to load


class Files(NamedTuple):
    """The manifests that a command was given, and the namespace for objects that name none."""

    paths: tuple[str, ...]
    namespace: str

    def read(self, *, skips_workloads: bool = True) -> list[Manifest]:
        """Return the files' objects, as `read_on` does with no fleet."""
        return self.read_on(None, skips_workloads=skips_workloads).objects

    def read_on(self, fleet: Fleet | None, *, skips_workloads: bool = True) -> Manifests:
        """Return the objects of a fleet and of the files, and print notes on them.

        `skips_workloads` lets it pass over those of a kind whose pods Moorage cannot tell.
        Raises `BadInput`.
        """
        try:
            with Progress("Reading"):
                read = read_manifests(self.paths, self.namespace, fleet)
        except BadManifests as error:
            raise BadInput(output.printable(str(error))) from None
        if read.unread and not skips_workloads:
            lines = [f"{place}: Moorage cannot tell the pods of this kind" for place in read.unread]
            advice = "Give those pods instead, or add --skip-unknown-workloads."
            raise BadInput(output.printable("\n".join([*lines[:_MOST_NAMED], advice])))
        for line in read.notes:
            output.note(f"Note: {line}")
        return read


@contextmanager
def loading(total: int) -> Iterator[Callable[[], None]]:
    """Give a function to call after each of so many objects. Of many it shows the progress."""
    if total < _MANY:
        yield lambda: None
        return
    done = count(1)
    with Progress(f"Loading {total:,} objects") as progress:
        yield lambda: progress(next(done) / total)


def counted(manifests: Iterable[Manifest], loaded: Callable[[], None]) -> Iterator[Manifest]:
    """Yield some objects, and call what `loading` gave after each."""
    for manifest in manifests:
        yield manifest
        loaded()


class TakesPaths(click.Command):
    """A command after whose `--on` several paths may stand, as a shell pattern leaves them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelled, is_after_path = list[str](), False
        for word in args:
            is_path = word == "-" or not word.startswith("-")
            spelled += ["--on", word] if is_path and is_after_path else [word]
            is_after_path = word.startswith("--on=") or (is_path and spelled[-2:-1] == ["--on"])
        return super().parse_args(ctx, spelled)


def file_options(command: _Command) -> _Command:
    """Add `-f` and `-n` to a command, which gets them as `files`.

    Paths after the last `-f` are taken too, for shell patterns.
    """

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
    """Add the flags for a cell's settings to a command, which gets them as `settings`.

    That is a function, which changes only the settings that the flags name.
    """

    @option(
        "--policy",
        type=click.Choice(list(POLICIES)),
        help="How to choose among nodes that fit. A new cell has pack; a cell keeps its own.",
    )
    @option(
        "--locality-alias",
        "aliases",
        multiple=True,
        metavar="LEVEL=ATTRIBUTE",
        help=f"An attribute that tells a device's place. The levels: {', '.join(ALIASED)}.",
    )
    @option(
        "--gang-patience",
        type=click.IntRange(1, 10**8),
        metavar="SECONDS",
        help="How long later pods may overtake a gang. A new cell has 60.",
    )
    @option(
        "--gang-grace",
        type=click.IntRange(0, 10**8),
        metavar="SECONDS",
        help="How long a gang may run below its minimum. A new cell has 0, which is for ever.",
    )
    @option(
        "--usage-half-life",
        type=click.IntRange(0, 10**8),
        metavar="SECONDS",
        help="Count queues' past use, with this half-life. A new cell has 0, which does not.",
    )
    @wraps(command)
    def with_settings(
        policy: str | None,
        aliases: tuple[str, ...],
        gang_patience: int | None,
        gang_grace: int | None,
        usage_half_life: int | None,
        **rest: Any,
    ) -> None:
        given: dict[str, Any] = {"policy": policy} if policy else {}
        if gang_patience:
            given["gang_patience"] = gang_patience
        if gang_grace is not None:
            given["gang_grace"] = gang_grace or UNSET
        if usage_half_life is not None:
            given["usage_half_life"] = usage_half_life or UNSET
        if aliases:
            given["locality_aliases"] = tuple(filter(None, aliases))  # so '' clears a cell's own
            try:
                check_aliases(given["locality_aliases"])
            except ValueError as error:
                raise click.BadParameter(str(error), param_hint="--locality-alias") from None
        command(settings=lambda settings: replace(settings, **given), **rest)

    return with_settings
