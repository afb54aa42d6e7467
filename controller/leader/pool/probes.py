"""Asks fetchers whether they are there, at the addresses that callers are given."""

import asyncio

import aiohttp

from controller.causes import Cause
from controller.core.pool.state import Pool
from controller.core.state import LeaderState
from shared import labels
from shared.sockets import host_port
from shared.wire import Json

TIMEOUT = 3.0


async def ask(session: aiohttp.ClientSession, host: str) -> str:
    """Empty if the fetcher answers, else why it does not."""
    url = f"http://{host_port(host, labels.FETCHER_PORT)}/healthz"
    try:
        async with session.get(url, timeout=aiohttp.ClientTimeout(total=TIMEOUT)) as reply:
            if reply.status == 200:
                return ""
            text = (await reply.content.read(200)).decode(errors="replace").strip()
            return f"status {reply.status} {text}".strip()
    except TimeoutError:
        return f"no answer within {TIMEOUT:g} s"
    except aiohttp.ClientError as error:
        return str(error)


async def of_pools(session: aiohttp.ClientSession, state: LeaderState) -> Json:
    """The body of POST /v2/probe. Each pool's newest idle pod is asked: it is the last to be taken."""

    async def failure(pool: Pool) -> str:
        if pool.problem and pool.problem.cause in (Cause.MESH, Cause.CONTAINER) and not pool.ready:
            return f"Environment {pool.key}: {pool.problem.message}"
        if pool.ready and (why := await ask(session, (pod := next(reversed(pool.ready))).holding.host)):
            return f"Environment {pool.key}: the leader cannot reach pod {pod.observed.key.name}: {why}"
        return ""

    pools = list(state.pools.values())
    asked = sum(bool(pool.ready) for pool in pools)
    return {"pools": asked, "failures": list(filter(None, await asyncio.gather(*map(failure, pools))))}
