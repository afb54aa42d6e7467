import socket
from types import SimpleNamespace

import pytest

from fetcher.runtime import Runtime
from shared.errors import Refusal


def check(listener):
    settings = SimpleNamespace(runtime_host="127.0.0.1", runtime_port=listener.getsockname()[1])
    Runtime(settings).check_listens_on("::1")


def test_in_an_ipv6_pod_a_runtime_that_listens_on_ipv4_alone_is_named():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with pytest.raises(Refusal, match="does not listen on the pod's IPv6 address"):
            check(listener)
        with socket.create_server(("::1", listener.getsockname()[1]), family=socket.AF_INET6):
            check(listener)
