"""Reads a runtime's log from the API server with the user's own credentials, so their RBAC decides."""

from collections.abc import AsyncIterator

from controller.kube.client import TIMEOUT, Client
from controller.kube.resources import PODS
from controller.records import Pod

FOR_EVER = 365 * 86400.0
MAX_LINE = 1 << 20  # bytes, after which a line is broken


async def lines(
    api: Client, pod: Pod, *, tail: int | None = None, follow: bool = False
) -> AsyncIterator[str]:
    """For a pod that is kept after a crash, they are those of the run that crashed."""
    query = {"container": pod.container, "follow": str(follow).lower()}
    if pod.failure and pod.failure.exit_code is not None:
        query["previous"] = "true"
    if tail is not None:
        query["tailLines"] = str(tail)
    path, pending = f"{PODS.path(*pod.key)}/log", b""
    async with api.open("GET", path, query=query, timeout=FOR_EVER if follow else 12 * TIMEOUT) as response:
        async for chunk in response.content.iter_any():
            *whole, pending = (pending + chunk).split(b"\n")
            if len(pending) > MAX_LINE:
                whole, pending = [*whole, pending], b""
            for line in whole:
                yield line.decode(errors="replace")
    if pending:
        yield pending.decode(errors="replace")
