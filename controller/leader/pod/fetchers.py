"""Signed calls to the fetcher in a pod."""

import time
from typing import NamedTuple

import aiohttp
import orjson

from controller.core.pod_state import FenceReply, PodState
from controller.keyring import Keyring
from shared import labels, signing, tracing
from shared.sockets import host_port
from shared.wire import Json

CONNECT_TIMEOUT = 3.0
FENCE_TIMEOUT = 5.0
MAX_REPLY_BYTES = 1000


class Reply(NamedTuple):
    status: int
    text: str


class Fetchers:
    def __init__(self, keyring: Keyring, session: aiohttp.ClientSession, epoch: int) -> None:
        self.epoch = epoch  # goes with every order, so that a fetcher can refuse an earlier leader's
        self._keyring = keyring
        self._session = session

    async def fence(self, pod: PodState, host: str) -> FenceReply:
        """Has the fetcher refuse every earlier leader from now on."""
        request = {"podUID": pod.observed.uid, "epoch": self.epoch}
        try:
            reply = await self.post(pod, "/fence", request, FENCE_TIMEOUT, host)
            if reply.status == 200:
                return FenceReply.UNUSED if orjson.loads(reply.text)["used"] is False else FenceReply.USED
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError):
            return FenceReply.NONE
        return {409: FenceReply.REFUSED, 404: FenceReply.UNABLE}.get(reply.status, FenceReply.NONE)

    async def post(self, pod: PodState, path: str, request: Json, seconds: float, host: str = "") -> Reply:
        """Raises aiohttp.ClientError or TimeoutError if there is no answer."""
        address = host_port(host or pod.host, labels.FETCHER_PORT)
        url, body = f"http://{address}{path}", orjson.dumps(request)
        timeout = aiohttp.ClientTimeout(total=seconds, connect=min(CONNECT_TIMEOUT, seconds / 2))
        for key in self._keyring.fetcher_keys(pod.observed.key.namespace, pod.observed.key_id) or [b""]:
            headers = {"Content-Type": "application/json", **tracing.headers()}
            if key:
                headers |= signing.sign(key, "POST", path, body, time.time())
            async with self._session.post(
                url, data=body, headers=headers, timeout=timeout, allow_redirects=False
            ) as response:
                text = (await response.content.read(MAX_REPLY_BYTES)).decode(errors="replace").strip()
            if response.status != 401:  # the one failure that is known to have changed nothing
                break
        return Reply(response.status, text)
