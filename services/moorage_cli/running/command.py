"""The running command, as seen through its guard."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence

import anyio

from moorage_cli.running import guard
from moorage_topology.compute import Cpuset

_FROM_KERNEL = 0x80  # SI_KERNEL
_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


def hold_signals() -> set[signal.Signals]:
    """Block the signals that are passed on, and return them.

    Call it before any thread starts. Those that are ignored, as under nohup, stay so.
    """
    held = {each for each in guard.PASSED_ON if signal.getsignal(each) != signal.SIG_IGN}
    signal.pthread_sigmask(signal.SIG_BLOCK, held)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignored, it would make every exit status 0
    return held


def receive_signals(held: set[signal.Signals], handle: Callable[[int, bool], None]) -> None:
    """Call `handle` with each of these signals that arrives.

    It is also told whether the terminal sent the signal, and so sent it to the command as well.
    """
    loop = asyncio.get_running_loop()

    def receive() -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            while True:
                info = signal.sigwaitinfo(held)
                is_typed = info.si_code == _FROM_KERNEL and info.si_signo in _KEYBOARD
                loop.call_soon_threadsafe(handle, info.si_signo, is_typed)

    threading.Thread(target=receive, daemon=True).start()


class Command:
    """A command that runs under a guard process, pinned to its CPUs and NUMA nodes."""

    def __init__(self, words: Sequence[str], cpuset: Cpuset, env: Mapping[str, str]) -> None:
        theirs, ours = os.pipe()
        os.set_inheritable(theirs, True)
        self._control = os.fdopen(ours, "wb", buffering=0)
        ids = [" ".join(map(str, sorted(each))) for each in (cpuset.cpus, cpuset.memory_numa)]
        try:
            self._guard = subprocess.Popen(
                [sys.executable, "-I", "-S", guard.__file__, str(theirs), *ids, *words],
                env={**os.environ, **env},
                close_fds=False,  # what our caller left open is for the command
            )
        finally:
            os.close(theirs)

    def send(self, number: int) -> None:
        """Pass a signal on to the command, unless it has ended."""
        with contextlib.suppress(BrokenPipeError, ValueError):  # it has ended
            self._control.write(bytes([number]))

    async def wait(self) -> int:
        """Wait until nothing of the command is left, and return its status as a shell would."""
        code = await anyio.to_thread.run_sync(self._guard.wait, abandon_on_cancel=True)
        return code if code >= 0 else 128 - code

    async def stop(self, grace: float) -> int:
        """Ask the command to end, kill it after the grace period, and return its status."""
        with anyio.CancelScope(shield=True):
            self.send(guard.STOP_ALL)
            with anyio.move_on_after(grace):
                await self.wait()
            self._control.close()
            return await self.wait()
        raise AssertionError("nothing cancels that scope")
