"""Long loops that share the event loop."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

SLICE = 0.002  # seconds for which a long loop keeps calls waiting


async def yielding(items: Iterable[T]) -> AsyncIterator[T]:
    """Goes through a copy of `items`, and lets other tasks run in between."""
    pause_at = time.monotonic() + SLICE
    for item in list(items):
        yield item
        if time.monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.monotonic() + SLICE
