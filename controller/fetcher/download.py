"""Streams an archive to a file, within its limit and true to its checksum."""

import hashlib
import time
import urllib.parse
import urllib.request
from pathlib import Path

import aiohttp
from yarl import URL

from controller.fetcher import retry
from controller.fetcher.order import Archive
from controller.fetcher.settings import Settings
from shared import signing, tracing
from shared.errors import Refusal

STORAGE_PATH = "/v1/archive"  # of Fission's storage service, the only thing that we sign for
TIMEOUT = aiohttp.ClientTimeout(total=None, connect=5, sock_read=30)


async def download(archive: Archive, target: Path, settings: Settings) -> None:
    url = _parse(archive.url)
    shown = str(url.origin().with_path(url.raw_path, encoded=True))  # no credentials, no query
    too_large = Refusal(413, f"{shown} is larger than the limit of {settings.max_archive_bytes} bytes")

    async def attempt() -> str:
        digest, size = hashlib.sha256(), 0
        try:
            response = await session.get(url, headers=_headers(url, settings))
        except (aiohttp.TooManyRedirects, aiohttp.RedirectClientError):
            raise Refusal(422, f"cannot download {shown}: its redirects lead nowhere") from None
        except aiohttp.InvalidURL:
            raise Refusal(400, f"cannot download {shown}: not a valid URL") from None
        async with response:
            retry.check(response.status)
            if response.status != 200:
                status = 404 if response.status == 404 else 422
                raise Refusal(status, f"cannot download {shown}: status {response.status}")
            if (response.content_length or 0) > settings.max_archive_bytes:
                raise too_large
            with target.open("wb") as file:
                async for chunk in response.content.iter_any():
                    size += len(chunk)
                    if size > settings.max_archive_bytes:
                        raise too_large
                    digest.update(chunk)
                    file.write(chunk)
        return digest.hexdigest()

    # Proxy variables count here, and not for the runtime or the API server.
    proxied = any(scheme != "no" for scheme in urllib.request.getproxies_environment())
    async with aiohttp.ClientSession(timeout=TIMEOUT, trust_env=proxied) as session:
        found = await retry.patiently(f"download {shown}", attempt)
    if archive.sha256 and found != archive.sha256:
        raise Refusal(422, f"the checksum of {shown} is {found}, and the Package says {archive.sha256[:64]}")


def _parse(text: str) -> URL:
    """Keeps the escapes as they are written, since a presigned URL's signature covers them."""
    try:
        url = URL(urllib.parse.quote(text.strip(), safe="%/:?#[]@!$&'()*+,;="), encoded=True)
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    except ValueError:
        pass
    raise Refusal(400, "the archive's url is not an http or https URL")


def _headers(url: URL, settings: Settings) -> dict[str, str]:
    if not url.raw_path.startswith(STORAGE_PATH):
        return {}
    headers = tracing.headers()
    if settings.storage_key:
        headers |= signing.sign(settings.storage_key, "GET", url.raw_path_qs, b"", time.time())
        if settings.storage_namespace:
            headers[signing.NAMESPACE] = settings.storage_namespace
    return headers
