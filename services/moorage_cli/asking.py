"""Flags for a command that can ask a running cell, or read its ledger."""

import os
from collections.abc import Awaitable, Callable
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from moorage_cli import connecting, sources, stores
from moorage_cli.exits import Unreachable
from moorage_cli.options import is_typed
from moorage_cli.progress import Progress
from moorage_client import Client
from moorage_service.recording import Recording

T = TypeVar("T")


class Source(NamedTuple):
    """Where a cell's past comes from. At most one of the first four is set."""

    data: Path | None = None
    kafka: str | None = None
    file: Path | None = None
    kubeconfig: str | None = None
    cell: str = ""
    archive: Path | None = None

    @property
    def is_ledger(self) -> bool:
        """Tell whether it is read directly, with no claim-api."""
        is_archive_alone = self.archive and not _names_kubeconfig(self.kubeconfig)
        return bool(self.data or self.kafka or self.file or is_archive_alone)

    def read(self, work: Callable[[Recording], Awaitable[T]]) -> T:
        """Run some work on the ledger, with its archive before it."""

        async def main() -> T:
            flags = self.data, self.kafka, self.file, self.cell, self.archive
            async with sources.open_recording(*flags) as recording:
                return await work(recording)

        return stores.complete(main)

    def ask(self, work: Callable[[Client], Awaitable[T]]) -> T:
        """Run some work with a client of claim-api."""
        try:
            with Progress("Asking the cell"):
                return connecting.with_client(self.kubeconfig, work)
        except Unreachable as error:
            advice = "If the cell is down, read its ledger with --data DIR or --kafka ADDR."
            raise Unreachable(f"{error.message}\n{advice}") from None


def source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags of a `Source` to a command, which gets it as `source`."""

    @connecting.kubeconfig_option
    @sources.data_option
    @stores.kafka_option(required=False)
    @sources.export_option
    @stores.cell_option
    @sources.archive_option
    @wraps(command)
    def with_source(cell: str, archive: Path | None, **rest: Any) -> None:
        given = {name: rest.pop(name) for name in ("data", "kafka", "file", "kubeconfig")}
        # A shell that starts services has MOORAGE_KAFKA, and that must not outrank KUBECONFIG.
        if _names_kubeconfig(given["kubeconfig"]) and not any(map(is_typed, given)):
            given |= dict.fromkeys(("data", "kafka", "file"))
        data, kafka, file, kubeconfig = sources.only_one(or_none=True, **given)
        command(source=Source(data, kafka, file, kubeconfig, cell, archive), **rest)

    return with_source


def _names_kubeconfig(flag: str | None) -> bool:
    return bool(flag or os.environ.get("KUBECONFIG"))
