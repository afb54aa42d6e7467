"""Repeats a call to the API server or to storage while it fails for a reason that may pass."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import aiohttp

from shared.errors import Refusal

T = TypeVar("T")

QUICK = (0.05, 0.2, 0.5)  # pauses, while a caller waits


class Passing(Exception):
    """A fault of the moment."""


def check(status: int) -> None:
    if status >= 500 or status in (408, 429):
        raise Passing(f"status {status}")


async def patiently(what: str, call: Callable[[], Awaitable[T]], pauses: Sequence[float] = QUICK) -> T:
    """The call's result, or a 502 that says "cannot `what`" and why."""
    remaining = list(pauses)
    while True:
        try:
            return await call()
        except (Passing, aiohttp.ClientError, TimeoutError) as error:
            if not remaining:
                raise Refusal(502, f"cannot {what}: {cause(error)}") from None
        await asyncio.sleep(remaining.pop(0))


def cause(error: Exception) -> str:
    """Never aiohttp's own text, which can quote a URL with its credentials."""
    if isinstance(error, Passing):
        return str(error)
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, aiohttp.ClientSSLError):
        return "the TLS handshake failed, or the certificate is not trusted"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the host's name does not resolve"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return "the reply was cut short or is not HTTP"
