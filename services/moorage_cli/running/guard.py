"""Runs a pinned command, and sees that nothing of it outlives the claim.

    python guard.py FD CPUS NUMA_NODES COMMAND...

Each byte on FD is a signal for the command, or 0 to send SIGTERM to all that it has started. When
FD closes, as it does however `moorage run` ends, all of that is killed. So is what the command
leaves behind when it exits. This file imports only the standard library, to start quickly.
"""

import contextlib
import ctypes
import errno
import os
import select
import signal
import sys
from typing import NoReturn

STOP_ALL = 0
CANNOT_PIN, CANNOT_EXECUTE, NOT_FOUND = 2, 126, 127
PASSED_ON = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
)

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_MPOL_BIND = 2
_SET_MEMPOLICY = {
    "x86_64": 238,
    "aarch64": 237,
    "riscv64": 237,
    "loongarch64": 237,
    "ppc64le": 261,
    "s390x": 270,
}


def main(control: int, cpus: set[int], numa: set[int], command: list[str]) -> int:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans come to us, and so stay in sight
    os.set_inheritable(control, False)
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    guard = os.getpid()
    if (child := os.fork()) == 0:
        libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
        if os.getppid() != guard:
            os._exit(1)
        _become(libc, cpus, numa, command)
    try:
        return _supervise(child, control, woken)
    finally:
        with contextlib.suppress(ChildProcessError):
            while _signal_all(signal.SIGKILL):
                os.wait()


def _supervise(child: int, control: int, woken: int) -> int:
    """Pass signals on until the command has ended, and return its status.

    Once all are told to stop, all have the grace: a wrapper script dies before its workers.
    """
    status, is_stopping = None, False
    while True:
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child and status is None:
                    code = os.waitstatus_to_exitcode(ended[1])
                    status = code if code >= 0 else 128 - code
        except ChildProcessError:
            is_stopping = False  # nothing is left to wait for
        if status is not None and not is_stopping:
            return status
        ready = select.select([control, woken], [], [])[0]
        if woken in ready:
            os.read(woken, 4096)
        if control in ready:
            if not (asked := os.read(control, 1)):
                return 128 + signal.SIGKILL if status is None else status
            if asked[0] == STOP_ALL:
                is_stopping = True
                _signal_all(signal.SIGTERM)
            elif status is None:
                with contextlib.suppress(PermissionError):
                    os.kill(child, asked[0])


def _become(libc: ctypes.CDLL, cpus: set[int], numa: set[int], command: list[str]) -> NoReturn:
    status, doing = CANNOT_PIN, "use the claimed CPUs"
    try:
        if cpus:
            os.sched_setaffinity(0, cpus)
            if os.sched_getaffinity(0) != cpus:  # the kernel drops the others in silence
                raise OSError(errno.EINVAL, "some are offline, or outside this process's cpuset")
        if numa:
            doing = "bind memory to the claimed NUMA nodes"
            _bind_memory(libc, numa)
        status, doing = CANNOT_EXECUTE, f"run {command[0]!r}"
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
            signal.signal(number, signal.SIG_DFL)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)
        os.execvp(command[0], command)
    except OSError as error:
        print(f"Error: cannot {doing}: {error.strerror}", file=sys.stderr, flush=True)
        status = NOT_FOUND if error.errno == errno.ENOENT else status
    finally:
        os._exit(status)


def _bind_memory(libc: ctypes.CDLL, numa: set[int]) -> None:
    words = max(numa) // 64 + 1
    mask = (ctypes.c_ulong * words)()
    for node in numa:
        mask[node // 64] |= 1 << node % 64
    call = _SET_MEMPOLICY.get(os.uname().machine)
    if call and libc.syscall(call, _MPOL_BIND, mask, ctypes.c_ulong(64 * words + 1)) == 0:
        return
    number = ctypes.get_errno() if call else errno.ENOSYS
    # A kernel without NUMA lacks the call, and containers are often denied it.
    if numa != {0} or _read("/sys/devices/system/node/online").strip() not in (b"", b"0"):
        raise OSError(number, os.strerror(number))


def _signal_all(number: int) -> bool:
    """Signal every descendant, and tell whether any of our own children could be signalled."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208
        if fields := _read(f"/proc/{name}/stat").rpartition(b")")[2].split():
            children.setdefault(int(fields[1]), []).append(int(name))
    own = children.get(os.getpid(), [])
    pending, reached = own.copy(), False
    while pending:
        pending += children.pop(pid := pending.pop(), ())
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
            reached |= pid in own
    return reached


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return file.read()
    except OSError:
        return b""


if __name__ == "__main__":
    cpu_ids, numa_ids = ({int(each) for each in text.split()} for text in sys.argv[2:4])
    sys.exit(main(int(sys.argv[1]), cpu_ids, numa_ids, sys.argv[4:]))
