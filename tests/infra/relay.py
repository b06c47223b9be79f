"""A TCP relay on loopback, with which a test can take a shared server away from one client."""

import select
import socket
import socketserver
import threading
from contextlib import suppress


class Relay(socketserver.ThreadingTCPServer):
    """`state` is "open", "refusing" (as a dead server) or "frozen" (as a hung one)."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target_port = target_port
        self.port = self.server_address[1]
        self.state = "open"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.state = "refusing"
        self.shutdown()
        self.server_close()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        with (
            suppress(OSError),
            socket.create_connection(("127.0.0.1", relay.target_port)) as server,
        ):
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while relay.state != "refusing":
                ends = [client, server] if relay.state == "open" else []
                for source in select.select(ends, [], [], 0.05)[0]:
                    if relay.state != "open":
                        break
                    if not (data := source.recv(2**16)):
                        return
                    (server if source is client else client).sendall(data)
