import resource
import socket

import pytest

from hack.process import free_port
from shared.errors import UserError
from shared.sockets import open_port


def test_a_caller_can_connect_before_anything_serves_the_port():
    port = free_port()
    (opened,) = open_port("127.0.0.1", port)
    with opened, socket.create_connection(("127.0.0.1", port), timeout=60) as caller:
        caller.sendall(b"probe")
        with opened.accept()[0] as accepted:
            assert accepted.recv(5) == b"probe"


def test_a_port_in_use_is_named():
    port = free_port()
    (opened,) = open_port("127.0.0.1", port)
    with opened, pytest.raises(UserError, match=f"cannot listen on 127.0.0.1:{port}: Address already in use"):
        open_port("127.0.0.1", port)


def test_a_server_may_open_as_many_files_as_its_hard_limit_allows():
    before = _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(1024, most - 1), most))
    try:
        open_port("127.0.0.1", 0)[0].close()
        assert resource.getrlimit(resource.RLIMIT_NOFILE) == (most, most)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
