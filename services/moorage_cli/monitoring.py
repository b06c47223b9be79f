"""Flags for a service's metrics and health."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import wraps
from typing import Any, NamedTuple

import click

from moorage_cli.listening import listen
from moorage_cli.options import option

_Command = Callable[..., None]


class Monitor(NamedTuple):
    """The address on which a service offers its metrics and health."""

    host: str
    port: int | None

    @asynccontextmanager
    async def serving(self, problem: Callable[[], str | None]) -> AsyncIterator[None]:
        """Serve them, if a port was given. `problem` says why the service is not ready."""
        if self.port is None:
            yield
            return
        from moorage_service.monitoring import monitoring

        with listen(self.host, self.port) as listener:
            async with monitoring(listener, problem):
                yield


def monitor_options(command: _Command) -> _Command:
    """Add the flags for metrics to a command, which gets them as `monitor`."""

    @option(
        "--metrics-port",
        type=click.IntRange(1, 65535),
        help="Serve /metrics, /livez and /readyz on this port.",
    )
    @option("--metrics-host", default="127.0.0.1", help="The address for that.")
    @wraps(command)
    def with_monitor(metrics_port: int | None, metrics_host: str, **rest: Any) -> None:
        command(monitor=Monitor(metrics_host, metrics_port), **rest)

    return with_monitor
