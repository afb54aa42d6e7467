"""Opens a server's port. It imports little, so that a program can call it before it loads aiohttp."""

import contextlib
import errno
import os
import resource
import socket

from shared.errors import UserError

BACKLOG = 1024


def host_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def open_port(host: str, port: int) -> list[socket.socket]:
    """One listening socket for each of the host's addresses. No host stands for all of them."""
    _raise_file_limit()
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


def _raise_file_limit() -> None:
    """Each waiting call holds a connection, and containerd 2 starts a container with room for 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):  # a hard limit of "unlimited" cannot be had
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
