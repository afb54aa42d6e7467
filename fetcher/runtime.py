"""The runtime container, as the fetcher sees it: a port that opens, and a call that loads."""

import contextlib
import socket
import time
from pathlib import Path
from urllib.parse import urlsplit

import orjson

from fetcher import client
from fetcher.scope import Scope
from fetcher.settings import Settings
from shared import sockets, tracing
from shared.errors import POD_FAULTS, Refusal
from shared.protocol import Load

RETRY_EVERY = 0.02
MAX_ERROR_TEXT = 4096


class Runtime:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._seen = False
        base = f"http://{sockets.host_port(settings.runtime_host, settings.runtime_port)}"
        self._v1, self._v2 = urlsplit(f"{base}/specialize"), urlsplit(f"{base}/v2/specialize")

    def started(self) -> bool:
        """Stays true once it is: a function that is too busy to accept must not make its pod unready."""
        if not self._seen:
            with contextlib.suppress(OSError), socket.create_connection(client.address(self._v1), 0.5):
                self._seen = True
        return self._seen

    def check_listens_on(self, host: str) -> None:
        """Most runtimes listen on IPv4 alone. In a pod without it they would load, and refuse every call."""
        if ":" in host and self.started():
            try:
                socket.create_connection((host, self._settings.runtime_port), 0.5).close()
            except ConnectionRefusedError:
                message = (
                    f"the runtime does not listen on the pod's IPv6 address {host}: have it listen on ::"
                )
                raise Refusal(422, message) from None

    def load(self, scope: Scope, order: Load, path: Path) -> None:
        """Only a failure to connect is retried: most runtimes refuse a second load."""
        url, kind, body = self._v1, "text/plain", b""
        if order.environment_version >= 2:
            url, kind = self._v2, "application/json"
            body = orjson.dumps({"filepath": str(path), **order.runtime})
        headers = {"Content-Type": kind, **tracing.headers()}
        deadline = time.monotonic() + self._settings.runtime_timeout
        while True:
            try:
                with client.request(scope, "POST", url, headers, body) as reply:
                    if reply.status >= 300:
                        raise _refusal(reply)
                    return
            except client.Unreachable as fault:
                if time.monotonic() > deadline:
                    raise Refusal(503, f"cannot reach the runtime: {fault}") from None
            except client.Passing as fault:
                raise Refusal(500, f"the runtime broke off while loading: {fault}") from None
            scope.sleep(RETRY_EVERY)


def _refusal(reply: client.Reply) -> Refusal:
    text = reply.read(MAX_ERROR_TEXT).decode(errors="replace").strip()
    status = 500 if reply.status in POD_FAULTS or reply.status < 400 else reply.status
    return Refusal(status, f"the runtime answered {reply.status}: {text}")
