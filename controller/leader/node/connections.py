"""Whether anything is at an address. A kernel answers however busy its programs are."""

import asyncio
import contextlib
import errno

from controller.caches import Caches
from controller.kube.client import ApiError
from controller.records import Key

FIRST_TRY, SECOND_TRY = 0.5, 1.5  # seconds, in which three SYNs are sent


async def answers(host: str, port: int, seconds: float) -> bool:
    """A refusal is an answer, and an error of our own says nothing against it."""
    try:
        async with asyncio.timeout(seconds):
            _, writer = await asyncio.open_connection(host, port)
    except TimeoutError:
        return False
    except OSError as error:
        return error.errno not in (errno.EHOSTUNREACH, errno.ENETUNREACH)
    writer.close()
    return True


async def reaches_api_server(caches: Caches) -> bool:
    """If not, it may be this controller that is cut off."""
    with contextlib.suppress(ApiError, TimeoutError):
        async with asyncio.timeout(SECOND_TRY):
            return bool(await caches.lease.read(Key(caches.settings.namespace, caches.settings.lease_name)))
    return False
