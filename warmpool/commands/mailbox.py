"""Asks the leader by way of a namespace's mailbox, for someone who has rights only there."""

import asyncio
import contextlib
import secrets
import time
import zlib

from controller.kube.client import ApiError, Client
from controller.kube.resources import CONFIG_MAPS
from controller.records.mailbox import KEY, Answer
from shared import labels
from shared.wire import Json
from warmpool.commands.routes import Late, Reply, Unavailable

POLL = 0.1
TIMEOUT = 20.0  # a failover takes 10 s
ABANDONED = 600  # seconds, with room for clocks that differ


async def ask(api: Client, namespace: str, question: str) -> Reply:
    path, name = CONFIG_MAPS.path(namespace, labels.MAILBOX), f"{time.time():.0f}-{secrets.token_hex(8)}"
    metadata = {"name": labels.MAILBOX, "namespace": namespace}
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {name: question}}
    # This makes it or adds to it, and unlike a POST it can be allowed for one name.
    stored = await api.request(
        "PATCH", path, manifest, query={"fieldManager": name}, content_type="application/apply-patch+yaml"
    )
    try:
        async with asyncio.timeout(TIMEOUT):
            while name in stored.get("data", ()):
                await asyncio.sleep(POLL)
                stored = await api.find(path) or {}
        status, body = Answer.decode(stored["binaryData"][name])
    except TimeoutError:
        causes = f"warmpool does not serve namespace {namespace}, or no controller leads"
        raise Late(f"nobody answered in ConfigMap {labels.MAILBOX} within {TIMEOUT:g} s: {causes}") from None
    except (KeyError, ValueError, OSError, EOFError, zlib.error):
        raise Unavailable(f"the answer in ConfigMap {labels.MAILBOX} was removed or changed") from None
    finally:
        with contextlib.suppress(ApiError):
            await _clear(api, path, name, stored)
    return Reply(status, [], body)


async def _clear(api: Client, path: str, name: str, stored: Json) -> None:
    """Also of what killed commands have left. The last to leave removes the mailbox."""
    keys = filter(None, map(KEY.fullmatch, [*stored.get("data", ()), *stored.get("binaryData", ())]))
    gone = dict.fromkeys([name, *(key[0] for key in keys if int(key[1]) < time.time() - ABANDONED)])
    left = await api.patch(path, {"data": gone, "binaryData": gone})
    if not (left.get("data") or left.get("binaryData")):
        unchanged = {"resourceVersion": left["metadata"]["resourceVersion"]}
        await api.request("DELETE", path, {"preconditions": unchanged})
