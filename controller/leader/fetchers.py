"""Signed calls to the fetcher in a pod. `shared.protocol` says what they hold."""

import time
from typing import NamedTuple

import aiohttp

from controller.core.pod.holding import FenceReply
from controller.core.pod.state import PodState
from controller.keyring import Keyring
from shared import labels, protocol, signing, tracing
from shared.sockets import host_port
from shared.wire import Malformed

CONNECT_TIMEOUT = 3.0
QUICK_TIMEOUT = 5.0
MAX_REPLY_BYTES = 1000


class Reply(NamedTuple):
    status: int
    text: str


class NoAnswer(Exception):
    pass


class Fetchers:
    def __init__(self, keyring: Keyring, session: aiohttp.ClientSession, epoch: int) -> None:
        self.session = session
        self._keyring = keyring
        self._epoch = epoch

    def addressee(self, pod: PodState) -> protocol.Addressee:
        return protocol.Addressee(pod.observed.uid, self._epoch)

    async def fence(self, pod: PodState, host: str = "") -> FenceReply:
        """Has the fetcher refuse every earlier leader from now on. Raises NoAnswer if it does not."""
        try:
            status, text = await self.send(pod, protocol.Fence(self.addressee(pod)), QUICK_TIMEOUT, host)
            if status == 200:
                return FenceReply.USED if protocol.Fenced.read(text.encode()).used else FenceReply.UNUSED
        except (TimeoutError, Malformed) as error:
            raise NoAnswer(str(error) or f"no answer within {QUICK_TIMEOUT:g} s") from None
        if status != 409:
            raise NoAnswer(f"status {status} {text}")
        return FenceReply.REFUSED

    async def inspect(self, pod: PodState) -> protocol.Inspected | None:
        """None from a fetcher that does not know the order. Raises NoAnswer."""
        try:
            status, text = await self.send(pod, protocol.Inspect(self.addressee(pod)), QUICK_TIMEOUT)
            if status == 404:
                return None
            return protocol.Inspected.read(text.encode()) if status == 200 else protocol.Inspected(0)
        except (TimeoutError, Malformed) as error:
            raise NoAnswer(str(error)) from None

    async def send(self, pod: PodState, order: protocol.Order, seconds: float, host: str = "") -> Reply:
        """Raises NoAnswer if the connection fails, and TimeoutError if the fetcher takes too long."""
        url, body = (
            f"http://{host_port(host or pod.holding.host, labels.FETCHER_PORT)}{order.ROUTE}",
            order.write(),
        )
        timeout = aiohttp.ClientTimeout(total=seconds, connect=min(CONNECT_TIMEOUT, seconds / 2))
        for key in self._keyring.fetcher_keys(pod.observed.key.namespace, pod.observed.key_id) or [b""]:
            if self.session.closed:  # a caller's request can outlive the term
                raise NoAnswer("this controller no longer leads")
            headers = {"Content-Type": "application/json", **tracing.headers()}
            if key:
                headers |= signing.sign(key, "POST", order.ROUTE, body, time.time())
            try:
                async with self.session.post(
                    url, data=body, headers=headers, timeout=timeout, allow_redirects=False
                ) as response:
                    text = (await response.content.read(MAX_REPLY_BYTES)).decode(errors="replace").strip()
            except aiohttp.ClientError as error:
                raise NoAnswer(str(error)) from None
            if response.status != 401:  # the one failure that is known to have changed nothing
                break
        return Reply(response.status, text)
