import math
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import anyio
import click

from moorage_cli import connecting, machines, output
from moorage_cli.exits import ANSWER_IS_NO, BadInput
from moorage_cli.options import option
from moorage_cli.running import command as commands
from moorage_cli.running import environment, guard
from moorage_cli.running.command import Command
from moorage_cli.running.lease import Ask, Lease
from moorage_client import Client
from moorage_schemas.quantity import UNIT, nanos
from moorage_solver.levels import REQUIREMENTS

_SECONDS = click.FloatRange(0, 10**9)


def _size(_context: object, _parameter: object, text: str | None) -> str | None:
    try:
        if text is not None and (nanos(text) < UNIT or text.endswith("m")):
            raise ValueError(f"{text!r} is not a size such as 512Mi or 2Gi")
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return text


@click.command(context_settings={"allow_interspersed_args": False})
@option("--cpus", type=click.IntRange(1, 8192), metavar="N", help="1 if nothing else is claimed.")
@option("--memory", metavar="SIZE", callback=_size, help="Such as 2Gi.")
@option(
    "--claim-template",
    "templates",
    multiple=True,
    metavar="NAME",
    help="Also claim what this ResourceClaimTemplate asks for.",
)
@option(
    "--align",
    type=click.Choice(list(REQUIREMENTS)),
    help="Wait rather than take what is further apart.",
)
@option(
    "--wait", type=_SECONDS, metavar="SECONDS", help="Give up after so long. By default, never."
)
@option(
    "--lease",
    type=click.IntRange(1, 86400),
    default=15,
    metavar="SECONDS",
    help="How long the claim outlives a `moorage run` that is killed or cut off.",
)
@option(
    "--grace",
    type=_SECONDS,
    default=10,
    metavar="SECONDS",
    help="Between SIGTERM and SIGKILL, if the pod is deleted.",
)
@option(
    "--cdi-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="/var/run/cdi",
    help="Where drivers put the variables for their devices.",
)
@option("--cdi-wait", type=_SECONDS, default=5, metavar="SECONDS", help="For drivers to do that.")
@machines.node_name_option
@connecting.kubeconfig_option
@connecting.namespace_option
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND [ARGUMENT]...")
def run(
    cpus: int | None,
    memory: str | None,
    templates: tuple[str, ...],
    align: str | None,
    wait: float | None,
    lease: int,
    grace: float,
    cdi_dir: Path,
    cdi_wait: float,
    node_name: str | None,
    kubeconfig: str | None,
    namespace: str | None,
    words: tuple[str, ...],
) -> None:
    """Run a command on this host, pinned to CPUs, memory and devices that are claimed for it.

    It waits until they are free, and exits with the command's status.
    """
    if not sys.platform.startswith("linux"):
        raise BadInput("pinning a command needs Linux")
    if any(map(math.isnan, (wait or 0, grace, cdi_wait))):
        raise BadInput("--wait, --grace and --cdi-wait are numbers of seconds")
    if "/" not in words[0] and not shutil.which(words[0]):  # better said before a long wait
        output.note(f"Error: cannot run {words[0]!r}: command not found")
        sys.exit(guard.NOT_FOUND)
    capacity = {"cpu": str(cpus or 1)} if cpus or not (memory or templates) else {}
    ask = Ask(
        machines.node_name(node_name),
        words[0].encode(errors="replace").decode(),
        capacity | ({"memory": memory} if memory else {}),
        templates,
        {"moorage.dev/align": align} if align else {},
        lease,
    )
    job, signals = _Job(words, wait, grace, cdi_dir, cdi_wait), commands.hold_signals()

    async def work(client: Client) -> int:
        with anyio.CancelScope() as job.before_start:
            commands.receive_signals(signals, job.on_signal)
            held = Lease(client, namespace or client.namespace, ask)
            async with held.held():
                job.status = await job.run(held)
        return job.status

    sys.exit(connecting.with_client(kubeconfig, work))


@dataclass
class _Job:
    words: tuple[str, ...]
    wait: float | None
    grace: float
    cdi_dir: Path
    cdi_wait: float
    status: int = ANSWER_IS_NO
    before_start: anyio.CancelScope | None = None
    command: Command | None = None

    def on_signal(self, number: int, is_typed: bool) -> None:
        if self.command is None and self.before_start:
            self.status = 128 + number
            self.before_start.cancel()
        elif self.command and not is_typed:
            self.command.send(number)

    async def run(self, lease: Lease) -> int:
        claims = await lease.placed(math.inf if self.wait is None else self.wait)
        env = await environment.variables(claims or [], self.cdi_dir, self.cdi_wait)
        await anyio.lowlevel.checkpoint()
        if claims is None or not lease.is_live:
            why = "did not fit in time" if lease.is_live else "was deleted"
            output.note(f"The command was not run: pod {lease.name} {why}.")
            return ANSWER_IS_NO
        self.command = command = Command(self.words, environment.joint_cpuset(claims), env)
        try:
            async with anyio.create_task_group() as tasks:

                async def stop_with_pod() -> None:
                    await lease.ended()
                    stopped = f"Pod {lease.name} was ended, so the command is stopped."
                    output.note(f"{stopped} {lease.ending}".rstrip())
                    tasks.cancel_scope.cancel()

                tasks.start_soon(stop_with_pod)
                await command.wait()
                tasks.cancel_scope.cancel()
        finally:
            status = await command.stop(self.grace)
        return status
