"""Child processes for tests, and waiting on conditions."""

import os
import secrets
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

_handed_out = set()


def free_port():
    """A loopback port that is free now, and that this process has not handed out before.

    It is below those that the kernel gives to connections, and each pytest worker has its own.
    """
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    while True:
        port = 12_000 + 8 * secrets.randbelow(2_500) + worker % 8
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _handed_out:
                _handed_out.add(port)
                return port


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def until(condition, what, seconds=60):
    """The first true value of `condition()`. The time limit only stops a hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)
    return value


class Process:
    """A server with its output in a file. It can be killed and started again."""

    def __init__(self, command, log, stop_signal=signal.SIGTERM, **options):
        self.command = [str(word) for word in command]
        self.log = Path(log)
        self._stop_signal = stop_signal
        self._options = options
        self.child = None

    def start(self):
        with self.log.open("ab") as log:
            self.child = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self._options
            )
        return self

    def wait_for(self, condition, what, seconds=120):
        """Like `until`, but fails at once, with the log, if the process ends."""

        def met():
            if self.child.poll() is not None:
                raise RuntimeError(f"{self.command[0]} ended before {what}:\n{self.tail()}")
            return condition()

        try:
            return until(met, what, seconds)
        except TimeoutError as error:
            raise TimeoutError(f"{error}:\n{self.tail()}") from None

    def output(self):
        return self.log.read_text(errors="replace")

    def tail(self):
        """The end of the output, for the message of a failure."""
        return self.output()[-4000:]

    def kill(self):
        self.child.kill()
        self.child.wait()

    def stop(self):
        """End the process, and give its exit status."""
        if self.child is None:
            return None
        self.child.send_signal(signal.SIGCONT)
        self.child.send_signal(self._stop_signal)
        try:
            return self.child.wait(20)
        except subprocess.TimeoutExpired:
            self.kill()
            return self.child.returncode

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
