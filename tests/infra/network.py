"""A private network, in which a test can drop the packets between a service and a server.

    this process, and the servers ── router ──┬── host 127.1.0.1
             127.0.0.1                        └── host 127.1.0.2

Each is a network namespace with no name, which ends with its last process. The machine's own
network is never changed. The addresses are loopback ones, routed over veth pairs, so that servers
and certificates are as in every other test. Only a router drops packets in silence: a sender with
no route is told so at once.
"""

import ctypes
import itertools
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

_CLONE_NEWNET = 0x4000_0000
_SERVERS = "127.0.0.1"
_GATEWAY = "10.0.0.1"
_SETTINGS = (
    "cd /proc/sys/net/ipv4/conf; echo 1 >all/route_localnet; echo 1 >all/forwarding; "
    "echo 0 >all/rp_filter; echo 0 >default/rp_filter"
)


class NoNamespaces(Exception):
    """This machine, or this user, cannot make network namespaces."""


class Host(NamedTuple):
    """Where a service runs. The default is beside the servers."""

    address: str = _SERVERS
    launcher: tuple[str, ...] = ()
    """The words to put before a command, so that it runs there."""

    def run(self, *command):
        done = subprocess.run([*self.launcher, *command], capture_output=True, text=True)
        if done.returncode:
            raise NoNamespaces(f"`{' '.join(command)}` failed: {done.stderr.strip()}")

    def ip(self, *commands):
        for words in commands:
            self.run("ip", *words.split())


class Network:
    """Entering moves this thread, and all that it starts from then on, off the machine's network.

    There is no way back, so download what is needed first.
    """

    def __enter__(self):
        for program in ("ip", "nsenter", "unshare"):
            if not shutil.which(program):
                raise NoNamespaces(f"`{program}` is not installed")
        if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
            raise NoNamespaces(f"unshare: {os.strerror(ctypes.get_errno())}")
        self._numbers = itertools.count(1)
        with ExitStack() as self._stack:
            self._router_pid, self._router = self._namespace(_GATEWAY)
            here = Host()
            here.ip("link set lo up", f"address del {_SERVERS}/8 dev lo")
            self._plug(here, "servers")
            here.ip(f"address add {_SERVERS}/32 dev lo")
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def add_host(self):
        number = next(self._numbers)
        _, host = self._namespace(f"127.1.0.{number}")
        self._plug(host, f"host{number}")
        return host

    @contextmanager
    def partition(self, host, ports):
        """Drop every packet between the host and these ports of the servers, in both directions."""
        rules = [
            f"{direction} {host.address} ipproto tcp {end} {port} blackhole"
            for port in ports
            for direction, end in (("from", "dport"), ("to", "sport"))
        ]
        self._router.ip(*(f"rule add {rule}" for rule in rules))
        try:
            yield
        finally:
            self._router.ip(*(f"rule del {rule}" for rule in rules))

    def _namespace(self, address):
        """Start a process that holds a new namespace until its input closes."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = ["unshare", "--net", "sh", "-c", "echo made; exec cat"]
        holder = self._stack.enter_context(subprocess.Popen(command, **pipes))
        if not holder.stdout.readline():
            raise NoNamespaces("`unshare --net` failed")
        host = Host(address, ("nsenter", f"--net=/proc/{holder.pid}/ns/net"))
        return holder.pid, host

    def _plug(self, host, link):
        for side in (host, self._router):
            side.run("sh", "-ec", _SETTINGS)
        host.ip(
            f"link add name uplink type veth peer name {link} netns {self._router_pid}",
            f"address add {host.address}/32 dev uplink",
            "link set uplink up",
        )
        self._router.ip(
            f"address add {_GATEWAY}/32 dev {link}",
            f"link set {link} up",
            f"route add {host.address} dev {link}",
        )
        host.ip(f"route add 127.0.0.0/8 via {_GATEWAY} dev uplink onlink src {host.address}")
