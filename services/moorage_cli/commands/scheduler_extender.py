import ipaddress
import logging
import re
import socket
import ssl
from pathlib import Path

import anyio
import click

from moorage_cli import clusters, monitoring, stores
from moorage_cli.exits import BadInput
from moorage_cli.listening import listen
from moorage_cli.options import is_typed, option
from moorage_scheduler_extender.lease import Lease
from moorage_scheduler_extender.observer import Observer
from moorage_scheduler_extender.service import Extender

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_LEASE = r"[a-z0-9][-a-z0-9]*/[a-z0-9][-.a-z0-9]*"


@click.command("scheduler-extender")
@stores.kafka_option(required=True)
@stores.cell_option
@option(
    "--cluster",
    type=_FILE,
    metavar="KUBECONFIG",
    help="By default, the service account of the pod that it runs in.",
)
@option(
    "--scheduler-name",
    "profiles",
    multiple=True,
    default=[clusters.PROFILE],
    help="A profile of kube-scheduler whose pods Moorage places.",
)
@option("--host", default="127.0.0.1", help="The address to listen on. Beyond loopback needs TLS.")
@option("--port", type=click.IntRange(0, 65535), default=7444, help="0 picks a free one.")
@option("--tls-cert", type=_FILE, help="Serve HTTPS with this certificate.")
@option("--tls-key", type=_FILE, help="Its key.")
@option("--client-ca", type=_FILE, help="Callers beyond loopback need a certificate signed by it.")
@option(
    "--write-scheduler-config",
    "config",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Once ready, write this file for a `kube-scheduler --config` on this host.",
)
@option(
    "--follow-lease",
    metavar="NAMESPACE/NAME",
    help="Stand by unless the kube-scheduler on this host holds this Lease.",
)
@clusters.no_evict_option
@clusters.observe_option
@monitoring.monitor_options
@stores.log_level_option
def scheduler_extender(
    kafka: str,
    cell: str,
    cluster: Path | None,
    profiles: tuple[str, ...],
    host: str,
    port: int,
    tls_cert: Path | None,
    tls_key: Path | None,
    client_ca: Path | None,
    config: Path | None,
    follow_lease: str | None,
    no_evict: bool,
    observe: bool,
    monitor: monitoring.Monitor,
    log_level: str,
) -> None:
    """Mirror a cluster into a cell, and allocate for its kube-scheduler or only --observe.

    The cell's allocator must run with --mode in-cluster. Run one of these for a cell, or
    several with --follow-lease.
    """
    tls = _tls(tls_cert, tls_key, client_ca)
    if tls and config:
        raise click.UsageError("--write-scheduler-config is for plain HTTP on loopback")
    if not (tls or _is_loopback(host)):
        raise click.UsageError(f"--host {host} needs --tls-cert, --tls-key and --client-ca")
    if follow_lease is not None and not re.fullmatch(_LEASE, follow_lease):
        raise click.UsageError("--follow-lease must be NAMESPACE/NAME")
    if follow_lease and config:
        raise click.UsageError("--write-scheduler-config is for one replica, with no election")
    if observe and (config or follow_lease or is_typed("profiles")):
        raise click.UsageError(
            "--observe serves no kube-scheduler, so it takes no --write-scheduler-config, "
            "--follow-lease or --scheduler-name"
        )
    client = clusters.client_of(cluster, read_only=observe)
    namespace, _, name = (follow_lease or "").partition("/")
    lease = Lease(client, namespace, name, socket.gethostname()) if follow_lease else None

    async def main() -> None:
        async with stores.kafka_log(kafka, cell) as log, client:
            extender = (
                Observer(log, client)
                if observe
                else Extender(log, client, profiles, lease, evicts=not no_evict)
            )
            async with monitor.serving(extender.problem), anyio.create_task_group() as tasks:
                tasks.start_soon(extender.run, listener, tls)
                await extender.ready.wait()
                if config:
                    clusters.write_scheduler_config(
                        config, listener, profiles, cluster, evicts=not no_evict
                    )
                logging.getLogger(__name__).info("ready", extra={"port": listener.getsockname()[1]})

    with listen(host, port) as listener:
        stores.run(main, log_level)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _tls(certificate: Path | None, key: Path | None, callers: Path | None) -> ssl.SSLContext | None:
    if not (certificate or key or callers):
        return None
    if not (certificate and key and callers):
        raise click.UsageError("--tls-cert, --tls-key and --client-ca go together")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_OPTIONAL  # probes have none; the verbs ask for it
    try:
        context.load_cert_chain(certificate, key, password=lambda: b"")
        context.load_verify_locations(callers)
    except OSError as error:
        raise BadInput(f"cannot use {certificate}, {key} and {callers}: {error}") from None
    return context
