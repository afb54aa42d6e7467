"""Asks the kernel for the calls that the runtime is still at.

One whose caller has left leaves a socket in CLOSE_WAIT, even if the runtime has not accepted it yet. A pod's
containers share their network, and sock_diag(7) needs no privilege. A runtime that closes the socket while
its code runs on shows nothing here, and neither does a caller who resets the connection.
"""

import socket
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple

from shared.protocol import Inspected

NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, DUMP_REQUEST = 4, 20, 0x301
INET_DIAG_INFO, ESTABLISHED, CLOSE_WAIT = 2, 1, 8
TIMEOUT = 1.0

_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type, flags
_QUERY = struct.Struct("=BBBxI2s46x")  # inet_diag_req_v2: family, protocol, extensions, states, local port
_SOCKET = struct.Struct("=4x2s2x16s32xI12x")  # inet_diag_msg: local port, local address, receive queue
_ATTRIBUTE = struct.Struct("=HH")  # rtattr: length, type
_INFO = struct.Struct("=44xI4xI96xII")  # tcp_info: last_data_sent, last_data_recv, data_segs_in and _out
_MAPPED = bytes(10) + b"\xff\xff"  # before an IPv4 address, on a socket that takes both families


class Connection(NamedTuple):
    unread: int  # bytes, and one for the caller's FIN
    since_sent: int  # milliseconds
    since_received: int
    segments_received: int  # that held data
    segments_sent: int

    @property
    def unanswered(self) -> bool:
        """The kernel's clock is coarse. Two equal times may be a quick answer, so they prove nothing."""
        silent = not self.segments_sent or self.since_sent > self.since_received
        return self.unread > 1 or (self.segments_received > 0 and silent)


def inspect(host: str, port: int) -> Inspected:
    try:
        abandoned, awaited = _ages(host, port, CLOSE_WAIT), _ages(host, port, ESTABLISHED)
    except (OSError, struct.error):
        return Inspected(0)
    return Inspected(max(abandoned, default=0), max(awaited, default=0), len(abandoned) + len(awaited))


def _ages(host: str, port: int, state: int) -> list[int]:
    """Milliseconds since each unanswered request came to that address."""
    found = (
        item
        for family in (socket.AF_INET, socket.AF_INET6)
        for item in _connections(family, host, port, state)
    )
    return [max(1, connection.since_received) for connection in found if connection.unanswered]


def _connections(family: int, host: str, port: int, state: int) -> Iterator[Connection]:
    own = socket.inet_pton(socket.AF_INET6, host if ":" in host else f"::ffff:{host}")
    extensions, states = 1 << (INET_DIAG_INFO - 1), 1 << state
    for message in _dump(_QUERY.pack(family, socket.IPPROTO_TCP, extensions, states, port.to_bytes(2))):
        local_port, address, unread = _SOCKET.unpack_from(message)
        address = address if family == socket.AF_INET6 else _MAPPED + address[:4]
        if (address, int.from_bytes(local_port)) == (own, port):
            for kind, value in _records(message[_SOCKET.size :], _ATTRIBUTE):
                if kind == INET_DIAG_INFO:
                    yield Connection(unread, *_INFO.unpack_from(value))


def _dump(query: bytes) -> Iterator[bytes]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(TIMEOUT)
        kernel.send(_HEADER.pack(_HEADER.size + len(query), SOCK_DIAG_BY_FAMILY, DUMP_REQUEST) + query)
        while True:
            for kind, message in _records(kernel.recv(32768), _HEADER):
                if kind != SOCK_DIAG_BY_FAMILY:  # the end, or an error: both begin with its number
                    if error := int.from_bytes(message[:4], sys.byteorder, signed=True):
                        raise OSError(-error, "sock_diag")
                    return
                yield message


def _records(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Each has a header that begins with its length and its type, and is padded to four bytes."""
    while data:
        length, kind, *_ = header.unpack_from(data)
        yield kind, data[header.size : length]
        data = data[(max(length, header.size) + 3) & ~3 :]
