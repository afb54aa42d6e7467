"""What several rows set up in the same way."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import TypeVar

from hack.api import Api
from hack.bench import usage
from hack.router import Router
from shared.errors import UserError
from shared.wire import Json

T = TypeVar("T")
R = TypeVar("R")

SECRET = secrets.token_urlsafe(32)  # every request is signed

# For a Function that one pod serves, however many connections call it, until the row ends.
ONE_POD: Json = {"requestsPerPod": 1000, "concurrency": 1, "idletimeout": 3600}
BRIEF: Json = {"terminationGracePeriod": 1}  # for an Environment whose pods should not linger


def as_routed(function: Json) -> Json:
    """Routers keep no managedFields, so they send none."""
    return {**function, "metadata": {k: v for k, v in function["metadata"].items() if k != "managedFields"}}


async def each(items: Iterable[T], action: Callable[[T], Awaitable[R]], at_once: int = 16) -> list[R]:
    gate = asyncio.Semaphore(at_once)

    async def act(item: T) -> R:
        async with gate:
            return await action(item)

    return await asyncio.gather(*map(act, items))


@contextlib.asynccontextmanager
async def no_new_pods(api: Api) -> AsyncIterator[None]:
    """Replacements are created but not started. On a cluster they would not share the measured CPUs."""

    async def taint(taints: list[Json]) -> None:
        for node in await api.list("Node"):
            await api.patch("Node", node["metadata"]["name"], "", {"spec": {"taints": taints}})

    await taint([{"key": "bench", "effect": "NoSchedule"}])
    try:
        await usage.calm()
        yield
    finally:
        await taint([])


async def timed(call: Awaitable[T]) -> tuple[float, T]:
    began = time.perf_counter()
    result = await call
    return time.perf_counter() - began, result


async def check_serves(router: Router, function: Json, address: str) -> None:
    """A cold start counts only if the function then answers."""
    reply = await router.invoke(function, address)
    if "Hello" not in reply.text:
        raise UserError(f"{address} was loaded, but answers {reply.status}: {reply.text[:200]}")
