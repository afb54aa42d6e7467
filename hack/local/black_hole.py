"""A port at which a connection gets no answer at all, as on a node that is cut off."""

import contextlib
import socket
from collections.abc import Iterator


@contextlib.contextmanager
def black_hole(host: str, port: int) -> Iterator[None]:
    """The kernel drops a SYN while the port's queue is full."""
    with socket.create_server((host, port), backlog=0), socket.socket() as filler:
        filler.setblocking(False)
        filler.connect_ex((host, port))
        yield
