"""Flags that choose the log and the read models, and running services on them."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

from moorage_cli.exits import BadInput, Unreachable
from moorage_cli.options import F, option
from moorage_objects.refusals import Refused
from moorage_service import lifecycle, logs
from moorage_store.database import Database
from moorage_store.errors import Unavailable, Unusable
from moorage_store.log import Log

T = TypeVar("T")

EMBEDDED_FILE = "moorage.db"
_KAFKA_CONFIG = "moorage.kafka-config"


def _matching(pattern: str, form: str) -> Callable[[Any, Any, str | None], str | None]:
    def check(_context: object, _parameter: object, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(pattern, value):
            raise click.BadParameter(f"must be {form}")  # not echoed: it may hold a password
        return value

    return check


_SERVER = r"(?:[-\w.]+|\[[0-9a-fA-F:]+\]):[0-9]{1,5}"

cell_option = option(
    "--cell",
    default="default",
    callback=_matching(r"[a-z0-9](?:[-a-z0-9]{0,38}[a-z0-9])?", "up to 40 of a-z, 0-9 and -"),
    help="Which cell, of those that share Kafka and Postgres.",
)
log_level_option = option(
    "--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info"
)


def kafka_option(*, required: bool) -> Callable[[F], F]:
    """Return a decorator that adds `--kafka` and `--kafka-config` to a command."""
    check = _matching(rf"{_SERVER}(?:,{_SERVER})*", "HOST:PORT, with commas between several")
    brokers = option(
        "--kafka", metavar="ADDR", required=required, callback=check, help="Kafka's brokers."
    )
    security = option(
        "--kafka-config",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        expose_value=False,  # only `kafka_log` needs it
        callback=lambda context, _, file: context.meta.update({_KAFKA_CONFIG: file}),
        help="A file with settings for Kafka, such as TLS and SASL.",
    )
    return lambda command: brokers(security(command))


def postgres_option(*, required: bool) -> Callable[[F], F]:
    """Return a decorator that adds `--postgres` to a command."""
    check = _matching(
        r"postgres(?:ql)?://[^\[\]]*(?:\[[0-9a-fA-F:]+\][^\[\]]*)?",
        "postgresql://USER@HOST/DATABASE",
    )
    return option(
        "--postgres", metavar="URL", required=required, callback=check, help="For the read models."
    )


@asynccontextmanager
async def kafka_log(servers: str, cell: str) -> AsyncIterator[Log]:
    """Open a cell's log in Kafka, with the settings of `--kafka-config`."""
    from moorage_store.kafka import Connection, KafkaLog, configured

    file = click.get_current_context().meta.get(_KAFKA_CONFIG)
    async with KafkaLog(configured(servers, file) if file else Connection(servers), cell) as log:
        yield log


@asynccontextmanager
async def open_stores(
    data: Path, kafka: str | None, postgres: str | None, cell: str
) -> AsyncIterator[tuple[Log, Database]]:
    """Open Kafka and Postgres, or without them the file in the data folder."""
    if kafka and postgres:
        from moorage_store.postgres import Postgres

        async with kafka_log(kafka, cell) as log, Postgres(postgres, cell) as database:
            yield log, database
    elif kafka or postgres:
        raise click.UsageError("--kafka and --postgres go together")
    else:
        from moorage_store.sqlite import EmbeddedFile

        async with EmbeddedFile(data / EMBEDDED_FILE) as file:
            yield file.log, file.database


def run(main: Callable[[], Awaitable[object]], log_level: str) -> None:
    """Run a service until it ends or is signalled. A store's failure sets the exit status."""
    logs.configure(log_level)
    try:
        lifecycle.run(main)
    except (Unusable, Refused) as error:
        raise BadInput(str(error)) from None
    except Unavailable as error:
        raise Unreachable(str(error)) from None


def complete(work: Callable[[], Awaitable[T]], advice: str = "", log_level: str = "warning") -> T:
    """Run work that has an end, as `run` does, and return its result.

    A signal is how a service is meant to end, but here it is a failure: no script may take half
    an export for a backup. `advice` is then added to the message.
    """
    results: list[T] = []

    async def main() -> None:
        results.append(await work())

    run(main, log_level)
    if not results:
        raise click.ClickException(f"stopped before the end. {advice}".rstrip())
    return results[0]
