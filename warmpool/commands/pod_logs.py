"""Reads a runtime's log from the API server with the user's own credentials, so their RBAC decides."""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime

from controller.kube.client import TIMEOUT, Client
from controller.kube.resources import PODS
from controller.records import Pod

FOR_EVER = 365 * 86400.0
MAX_LINE = 1 << 20  # bytes, after which a line is broken
_STAMP = re.compile(r"(\d{4}-\d\d-\d\dT[\d:]{8})(\.\d+)?(Z|[-+][\d:]{5}) ")


@dataclass
class Position:
    """How far a log has been followed, so that a stream that is opened again gives each line once."""

    last: tuple[datetime, float] | None = None  # a line's second, and the fraction of it
    lines: int = 0  # that had just that time


async def lines(api: Client, pod: Pod, *, tail: int | None = None) -> AsyncIterator[str]:
    """For a pod that is kept after a crash, they are those of the run that crashed."""
    query = {"previous": "true"} if pod.failure and pod.failure.exit_code is not None else {}
    query |= {} if tail is None else {"tailLines": str(tail)}
    async for line in _read(api, pod, query, 12 * TIMEOUT):
        yield line


async def follow(api: Client, pod: Pod, tail: int | None, position: Position) -> AsyncIterator[str]:
    query, (resumed, repeats) = {"follow": "true", "timestamps": "true"}, (position.last, position.lines)
    if resumed:
        query["sinceTime"] = resumed[0].isoformat()
    elif tail is not None:
        query["tailLines"] = str(tail)
        position.last = None if tail else (datetime.now(UTC).replace(microsecond=0), 0)
    async for line in _read(api, pod, query, FOR_EVER):
        if stamp := _STAMP.match(line):  # the rest of a very long line has none
            at = datetime.fromisoformat(stamp[1] + stamp[3]), float(stamp[2] or 0)
            if resumed and (at < resumed or (at == resumed and (repeats := repeats - 1) >= 0)):
                continue
            resumed = None  # the times of standard output and standard error need not be in order
            position.last, position.lines = at, position.lines + 1 if at == position.last else 1
        yield line[stamp.end() :] if stamp else line


async def _read(api: Client, pod: Pod, query: dict[str, str], timeout: float) -> AsyncIterator[str]:
    path, pending = f"{PODS.path(*pod.key)}/log", b""
    async with api.open("GET", path, query=query | {"container": pod.container}, timeout=timeout) as response:
        async for chunk in response.content.iter_any():
            *whole, pending = (pending + chunk).split(b"\n")
            if len(pending) > MAX_LINE:
                whole, pending = [*whole, pending], b""
            for line in whole:
                yield line.decode(errors="replace")
    if pending:
        yield pending.decode(errors="replace")
