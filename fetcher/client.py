"""One HTTP request on its own connection, which a scope can end. No error quotes a URL."""

import base64
import contextlib
import encodings.idna  # noqa: F401 - or the first connection would import it, while a caller waits
import errno
import http.client
import io
import socket
import ssl
import zlib
from collections.abc import Iterator, Mapping
from urllib.parse import SplitResult, unquote_to_bytes

from fetcher.scope import Scope

CONNECT_TIMEOUT = 5  # TLS included
PORTS = {"http": 80, "https": 443}

_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)  # our fault, and not the network's


class Passing(Exception):
    """A fault of the moment, in the network or at its other end."""

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class Unreachable(Passing):
    """Nothing was sent."""


class Reply:
    def __init__(self, response: http.client.HTTPResponse, url: SplitResult) -> None:
        self.url = url
        self.status, self.headers, self.length = response.status, response.headers, response.length
        self._response = response
        self._body: io.BufferedIOBase = response
        self._damage: tuple[type[Exception], ...] = ()
        # We do not ask for it, but an object store sends an object as it was stored.
        if self.headers.get("Content-Encoding", "").lower() == "gzip":
            import gzip  # here, so that an idle pod does not pay for it

            self._body, self._damage = gzip.GzipFile(fileobj=response), (gzip.BadGzipFile, zlib.error)

    def read(self, size: int | None = None) -> bytes:
        """That much of the body, or what is left of it."""
        with _translated(Passing, *self._damage):
            data = self._body.read(size)
            if not data and self._response.length:
                raise EOFError
        return data


@contextlib.contextmanager
def request(
    scope: Scope,
    method: str,
    url: SplitResult,
    headers: Mapping[str, str],
    body: bytes | None = None,
    *,
    tls: ssl.SSLContext | None = None,
    proxy: SplitResult | None = None,
    silence: float | None = None,
    body_silence: float | None = None,
) -> Iterator[Reply]:
    """Waits for the peer for as long as the scope lasts, unless `silence` limits each wait, or
    `body_silence` those after the headers."""
    sent, path = {"User-Agent": "warmpool-fetcher", "Connection": "close", **headers}, target(url)
    connection = (
        http.client.HTTPSConnection(*address(proxy or url), timeout=CONNECT_TIMEOUT, context=tls)
        if url.scheme == "https"
        else http.client.HTTPConnection(*address(proxy or url), timeout=CONNECT_TIMEOUT)
    )
    if proxy and url.scheme == "https":
        connection.set_tunnel(*address(url), headers=credentials(proxy, "Proxy-Authorization"))
    elif proxy:
        sent |= credentials(proxy, "Proxy-Authorization")
        path = origin(url) + path

    scope.check()
    with contextlib.closing(connection):
        with _translated(Unreachable):
            connection.connect()
        opened = connection.sock
        opened.settimeout(silence)
        # A second handle, since http.client closes its own when it likes, and TLS is not for two threads.
        with (
            socket.fromfd(opened.fileno(), opened.family, opened.type) as handle,
            scope.waking(lambda: hang_up(handle)),
        ):
            with _translated(Passing):
                connection.request(method, path, body, sent)
                response = connection.getresponse()
            opened.settimeout(silence or body_silence)
            with response:
                yield Reply(response, url)


def address(url: SplitResult) -> tuple[str, int]:
    return url.hostname or "", url.port or PORTS[url.scheme]


def origin(url: SplitResult) -> str:
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}"


def same_origin(one: SplitResult, other: SplitResult) -> bool:
    return (one.scheme, address(one)) == (other.scheme, address(other))


def target(url: SplitResult) -> str:
    return (url.path or "/") + (f"?{url.query}" if url.query else "")


def credentials(url: SplitResult, header: str) -> dict[str, str]:
    if not (url.username or url.password):
        return {}
    pair = unquote_to_bytes(f"{url.username}:{url.password or ''}")
    return {header: f"Basic {base64.b64encode(pair).decode()}"}


def hang_up(connection: socket.socket) -> None:
    """Wakes every thread that waits on it."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def _translated(kind: type[Passing], *damage: type[Exception]) -> Iterator[None]:
    garbled: tuple[type[Exception], ...] = (http.client.HTTPException, EOFError, ValueError, *damage)
    try:
        yield
    except TimeoutError:
        raise kind("timed out") from None
    except ssl.SSLError:
        raise kind("TLS failed, or the certificate is not trusted") from None
    except socket.gaierror:
        raise kind("the host's name does not resolve") from None
    except garbled:
        raise kind("the reply was cut short or is not HTTP") from None
    except OSError as error:
        if error.errno in _EXHAUSTED:
            raise
        raise kind(error.strerror or "the proxy refused the connection") from None
