"""Opens a server's port. It imports little, so that a program can call it before it loads aiohttp."""

import errno
import os
import socket

from shared.errors import UserError

BACKLOG = 1024


def host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def open_port(host: str, port: int) -> list[socket.socket]:
    """One listening socket for each of the host's addresses. No host stands for all of them."""
    opened: list[socket.socket] = []
    try:
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        for family, _, _, _, address in dict.fromkeys(found):
            try:
                opened.append(socket.create_server(address, family=family, backlog=BACKLOG))
            except OSError as error:
                if host or error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):  # as without IPv6
                    raise
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise UserError(f"cannot listen on {host_port(host, port)}: {cause}") from error
    return opened
