"""The sockets on which commands serve."""

import socket

from moorage_cli.exits import BadInput


def listen(host: str, port: int, backlog: int | None = None) -> socket.socket:
    """Return a socket that listens on this address. Raises `BadInput`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=backlog)
    except OSError as error:
        raise BadInput(f"cannot listen on {host}:{port}: {error.strerror}") from None


def address(host: str, port: int) -> str:
    """Return a host and a port as a URL spells them."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
