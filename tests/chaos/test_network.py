import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.infra.network import Network, NoNamespaces

CONNECT = """import socket, sys
try:
    socket.create_connection(("127.0.0.1", int(sys.argv[1])), float(sys.argv[2]))
    print("connected")
except OSError as error:
    print(type(error).__name__)
"""


def connect(host, port, seconds=60):
    command = [*host.launcher, sys.executable, "-c", CONNECT, str(port), str(seconds)]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def partition_one_of_two_hosts():
    with (
        Network() as network,
        socket.create_server(("127.0.0.1", 1001)),
        socket.create_server(("127.0.0.1", 1002)),
    ):
        cut, other = network.add_host(), network.add_host()
        with network.partition(cut, [1001]):
            assert connect(cut, 1001, seconds=0.3) == "TimeoutError"
            assert connect(cut, 1002) == connect(other, 1001) == "connected"
        assert connect(cut, 1001) == "connected"


def test_a_partition_drops_packets_in_silence_and_only_those_that_it_names():
    with ThreadPoolExecutor(1) as thread:  # the other tests stay on the machine's network
        try:
            thread.submit(partition_one_of_two_hosts).result()
        except NoNamespaces as error:
            pytest.skip(str(error))
