"""Waits by polling. A check takes no arguments, is plain or async, and returns a value or asserts."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar, overload

T = TypeVar("T")


@overload
async def eventually(
    check: Callable[[], Awaitable[T | None]], timeout: float = ..., *, what: str = ..., interval: float = ...
) -> T: ...
@overload
async def eventually(
    check: Callable[[], T | None], timeout: float = ..., *, what: str = ..., interval: float = ...
) -> T: ...
async def eventually(
    check: Callable[[], object], timeout: float = 60, *, what: str = "", interval: float = 0.05
) -> object:
    """The first true value that `check` returns. A failed assertion in it means "not yet"."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        try:
            if value := await _run(check):
                return value
            last = f"it last gave {value!r}"
        except AssertionError as error:
            last = str(error)
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what or _source(check)}: {last}")
        await asyncio.sleep(interval)


async def consistently(
    check: Callable[[], object], duration: float = 2, *, what: str = "", interval: float = 0.1
) -> None:
    """Fails unless `check` returns a true value throughout."""
    __tracebackhide__ = True
    start = time.monotonic()
    while True:
        elapsed = time.monotonic() - start
        if not (value := await _run(check)):
            raise AssertionError(f"after {elapsed:.1f} s, {what or _source(check)} gave {value!r}")
        if elapsed >= duration:
            return
        await asyncio.sleep(interval)


async def _run(check: Callable[[], object]) -> object:
    value = check()
    return await value if inspect.isawaitable(value) else value


def _source(check: Callable[[], object]) -> str:
    try:
        return f"`{inspect.getsource(check).strip().splitlines()[0]}`"
    except (OSError, TypeError):
        return repr(check)
