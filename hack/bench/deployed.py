"""A function on Fission's Python runtime, as its author and its callers see it from behind a real router."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

import aiohttp

from hack import manifests
from hack.bench.gateway import Gateway, Side
from hack.local.programs import WARMPOOL
from shared import labels
from shared.errors import UserError
from shared.wire import Json

RUNTIME = "python"
TIMEOUT = 5  # each function's `functionTimeout`
CALLERS_PATIENCE = aiohttp.ClientTimeout(total=30)

_SOUND = """
import time
from flask import request

def main():
    if "hang" in request.args:
        time.sleep(3600)
    return {version!r}, 404 if "missing" in request.args else 200
"""


def sound_code(version: str) -> str:
    """It answers with its version. A caller can ask for `hang`, or for something `missing`."""
    return _SOUND.format(version=version)


@dataclass(frozen=True)
class Call:
    sent: float
    ended: float
    status: int  # 0 without an answer
    text: str

    @property
    def failed(self) -> bool:
        return self.status not in (200, 404)


def answers_again(calls: Sequence[Call], version: str) -> float | None:
    """When that version first answered a call after which every call got it. None if the last did not."""
    latest_first = sorted(calls, key=lambda call: -call.sent)
    unbroken = itertools.takewhile(lambda call: call.text == version, latest_first)
    return min((call.ended for call in unbroken), default=None)


@dataclass
class Deployed:
    gateway: Gateway
    side: Side  # whose router it is called through
    name: str

    async def create(self, version: str, limits: Json) -> None:
        await self.gateway.literal(self.name, RUNTIME, sound_code(version))
        await self.gateway.space.function(self.name, RUNTIME, None, functionTimeout=TIMEOUT, **limits)
        await self.gateway.route(self.name)

    async def first_call(self) -> Call:
        if (call := await self.call()).failed:
            raise UserError(f"{self.side.name} answered {call.status} for {self.name}: {call.text[:300]!r}")
        return call

    async def make_safe(self, *, check: bool) -> None:
        annotations = {labels.ROLLOUT: "safe", labels.CHECK: "/" if check else None}
        await self.gateway.space.patch("Function", self.name, {"metadata": {"annotations": annotations}})

    async def update(self, code: str) -> None:
        """The two edits that `fission function update` makes."""
        space = self.gateway.space
        package = await space.patch("Package", self.name, {"spec": {"deployment": manifests.literal(code)}})
        reference = {"resourceversion": package["metadata"]["resourceVersion"]}
        await space.patch("Function", self.name, {"spec": {"package": {"packageref": reference}}})

    async def wait(self) -> tuple[bool, str]:
        """Whether `warmpool wait` passes, and its last line."""
        command = [*WARMPOOL, "wait", self.name, f"--namespace={self.gateway.space.name}"]
        process = await asyncio.create_subprocess_exec(
            *command, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
        )
        output, _ = await process.communicate()
        return process.returncode == 0, output.decode().strip().rpartition("\n")[2]

    async def serving(self) -> Json:
        """Its condition `Serving`."""
        status = (await self.gateway.space.get("Function", self.name)).get("status", {})
        return next((item for item in status.get("conditions", []) if item["type"] == "Serving"), {})

    async def call(self, query: str = "") -> Call:
        url, sent, status, text = f"{self.side.router}/{self.name}?{query}", time.monotonic(), 0, ""
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):
            async with self.gateway.http.get(url, timeout=CALLERS_PATIENCE) as reply:
                status, text = reply.status, await reply.text()
        return Call(sent, time.monotonic(), status, text)

    @contextlib.asynccontextmanager
    async def called(self, rate: int, query: str = "") -> AsyncIterator[list[Call]]:
        """So many times a second, however slow the answers are. Leaving waits for the calls under way."""
        calls: list[Call] = []

        async def record() -> None:
            calls.append(await self.call(query))

        async def send() -> None:
            start = time.monotonic()
            for number in itertools.count():
                await asyncio.sleep(start + number / rate - time.monotonic())
                tasks.create_task(record())

        async with asyncio.TaskGroup() as tasks:
            sending = tasks.create_task(send())
            yield calls
            sending.cancel()
