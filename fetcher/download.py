"""Streams an archive to a file, within its limit and true to its checksum."""

import contextlib
import functools
import hashlib
import os
import ssl
import time
from collections.abc import Callable, Iterator
from typing import BinaryIO
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from fetcher import client, retry
from fetcher.archives import Archive
from fetcher.bundle import Bundle
from fetcher.scope import Scope
from fetcher.settings import Settings
from shared import signing, tracing
from shared.errors import Refusal

STORAGE_PATH = "/v1/archive"  # of Fission's storage service, the only thing that we sign for
REDIRECTS, MAX_REDIRECTS = (301, 302, 303, 307, 308), 10
CHUNK = 256 * 1024
SILENCE = 15.0  # seconds. A NAT or a proxy can drop a connection without a word


def save(scope: Scope, archive: Archive, bundle: Bundle, file: BinaryIO) -> None:
    if not (url := parse(archive.url)):
        raise Refusal(400, "the archive's url is not an http or https URL")
    shown = _shown(url)

    def headers(hop: SplitResult, at_home: bool) -> dict[str, str]:
        ours = client.credentials(url, "Authorization") | _signed(bundle.settings, hop) if at_home else {}
        return ours | client.credentials(hop, "Authorization")

    def attempt() -> str:
        with follow(scope, url, headers) as reply:
            retry.check(reply)
            if reply.status != 200:
                status = 404 if reply.status == 404 else 422
                raise Refusal(status, f"cannot download {shown}: status {reply.status}")
            return write(
                scope, reply, file, bundle.receive, hashed=bool(archive.sha256) or archive.can_change
            )

    found = retry.patiently(scope, f"download {shown}", attempt)
    if archive.sha256 and found != archive.sha256:
        raise Refusal(422, f"the checksum of {shown} is {found}, and the Package says {archive.sha256[:64]}")
    if archive.can_change:
        bundle.content = found


@contextlib.contextmanager
def follow(
    scope: Scope, first: SplitResult, headers: Callable[[SplitResult, bool], dict[str, str]]
) -> Iterator[client.Reply]:
    """The reply after any redirects. `headers` gets each URL, and whether all had the first's origin."""
    url, at_home = first, True
    for _ in range(MAX_REDIRECTS + 1):
        at_home &= client.same_origin(url, first)
        sent = headers(url, at_home)
        tls = _public_tls() if url.scheme == "https" else None
        with client.request(
            scope, "GET", url, sent, tls=tls, proxy=_proxy(url), body_silence=SILENCE
        ) as reply:
            if reply.status not in REDIRECTS or not (location := reply.headers.get("Location")):
                yield reply
                return
        if not (following := parse(location.encode("latin-1"), client.origin(url) + client.target(url))):
            break
        url = following
    raise Refusal(422, f"cannot download {_shown(first)}: its redirects lead nowhere")


def _signed(settings: Settings, url: SplitResult) -> dict[str, str]:
    if not url.path.startswith(STORAGE_PATH):
        return {}
    headers = tracing.headers()
    if settings.storage_key:
        headers |= signing.sign(settings.storage_key, "GET", client.target(url), b"", time.time())
        if settings.storage_namespace:
            headers[signing.NAMESPACE] = settings.storage_namespace
    return headers


def write(
    scope: Scope, reply: client.Reply, file: BinaryIO, make_room: Callable[[int], None], *, hashed: bool
) -> str:
    """Saves the body in place of what the file held, and gives its SHA-256 sum if it is `hashed`."""
    digest, size = hashlib.sha256(), 0
    make_room(reply.length or 0)
    file.seek(0)
    file.truncate()
    while chunk := reply.read(CHUNK):  # the kernel receives the next while we hash this one
        scope.check()
        make_room(size := size + len(chunk))
        if hashed:
            digest.update(chunk)
        file.write(chunk)
    return digest.hexdigest() if hashed else ""


def parse(text: str | bytes, base: str = "") -> SplitResult | None:
    """Keeps the escapes as they are written, since a presigned URL's signature covers them."""
    with contextlib.suppress(ValueError):
        url = urlsplit(urljoin(base, quote(text.strip(), safe="%/:?#[]@!$&'()*+,;=")))
        if url.scheme in client.PORTS and url.hostname and url.hostname.encode("idna") and url.port != 0:
            return url
    return None


def _shown(url: SplitResult) -> str:
    return client.origin(url) + url.path  # no credentials, no query


@functools.cache
def _public_tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _proxy(url: SplitResult) -> SplitResult | None:
    """By the usual variables. Only a pod that has some pays for the import."""
    if not any(name.lower() in ("http_proxy", "https_proxy") for name in os.environ):
        return None
    from urllib.request import getproxies, proxy_bypass

    if not (text := getproxies().get(url.scheme)) or proxy_bypass("{}:{}".format(*client.address(url))):
        return None
    proxy = parse(text if "://" in text else f"http://{text}")
    return proxy if proxy and proxy.scheme == "http" else None
