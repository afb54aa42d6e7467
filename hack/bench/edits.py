"""The changes that users make under a running function. Each returns a way to see that it took effect."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hack import manifests
from hack.bench.callers import Call, moved_at
from hack.bench.executors import Executor
from hack.local.node import SIMULATED_IMAGE
from hack.local.space import Space

LOAD = 2.0  # seconds that a function takes to load
FUNCTION = ENVIRONMENT = PACKAGE = SECRET = CONFIG_MAP = "app"

# From the calls so far: when the change had taken effect, or None if it has not.
Effect = Callable[[Sequence[Call]], float | None]


@dataclass
class Edits:
    space: Space
    executor: Executor
    patience: float

    async def secret(self) -> Effect:
        effect = self._reloaded()
        await self.space.patch("Secret", SECRET, {"stringData": {"password": "new"}})
        return effect

    async def config_map(self) -> Effect:
        effect = self._reloaded()
        await self.space.patch("ConfigMap", CONFIG_MAP, {"data": {"mode": "new"}})
        return effect

    async def package(self) -> Effect:
        effect = self._reloaded()
        await self._upload(manifests.HELLO.replace("world", "again"))
        return effect

    async def deploy(self) -> Effect:
        effect = self._reloaded()
        await self._deploy(manifests.HELLO.replace("world", "again"))
        return effect

    async def broken_deploy(self) -> Effect:
        """It has taken effect once a load of it has failed."""
        fault = self.space.node.on_load(self.space.name, delay=LOAD, status=500, text="SyntaxError")
        await self._deploy("def main(:\n")

        def effect(_: Sequence[Call]) -> float | None:
            ends = (load.time + LOAD for load in fault.struck)
            return next((end for end in ends if end < time.monotonic()), None)

        return effect

    async def environment(self) -> Effect:
        old = {pod.name for pod in self.space.node.pods(self.space.name)}  # the idle ones too
        runtime = {"image": f"{SIMULATED_IMAGE}:new"}
        await self.space.patch("Environment", ENVIRONMENT, {"spec": {"runtime": runtime}})
        return lambda calls: moved_at(calls, old)

    def _reloaded(self) -> Effect:
        old = {load.pod for load in self.space.node.loads(self.space.name)}
        return lambda calls: moved_at(calls, old)

    async def _upload(self, code: str) -> str:
        package = await self.space.patch(
            "Package", PACKAGE, {"spec": {"deployment": manifests.literal(code)}}
        )
        return str(package["metadata"]["resourceVersion"])

    async def _deploy(self, code: str) -> None:
        """As `fission fn update --code` does: the Package, then the Function's reference to it."""
        reference = {"packageref": {"resourceversion": await self._upload(code)}}
        await self.space.patch("Function", FUNCTION, {"spec": {"package": reference}})
