"""What may go wrong with a request. The proxy and the simulated pods take the same options."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from hack.waiting import eventually

T = TypeVar("T")


@dataclass
class Fault(Generic[T]):
    """Strikes in this order: `delay`, `hold`, then `drop` or `status`. With neither, the request goes on."""

    matches: Callable[[T], bool]
    times: int | None = None  # strike only the first so many
    delay: float = 0
    hold: bool = False  # until `release()`, even if the caller leaves
    drop: bool = False  # close the connection without an answer
    status: int = 0
    text: str = ""  # the body that goes with `status`
    headers: dict[str, str] = field(default_factory=dict)
    after: bool = False  # let the request take effect first, and strike its reply

    struck: list[T] = field(default_factory=list)
    _released: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def active(self) -> bool:
        return not self._released.is_set() and self.times != 0

    def release(self) -> None:
        """Lets held requests go on, and ends the fault."""
        self._released.set()

    async def reached(self, count: int = 1, timeout: float = 60) -> T:
        """Waits until it has struck `count` times, and returns that last request."""
        await eventually(lambda: len(self.struck) >= count, timeout, what=f"strike {count}", interval=0.01)
        return self.struck[count - 1]

    async def strike(self, subject: T) -> None:
        """The waiting part. The caller acts on `drop` and `status`."""
        self.struck.append(subject)
        await asyncio.sleep(self.delay)
        if self.hold:
            await self._released.wait()


class Faults(Generic[T]):
    def __init__(self) -> None:
        self._faults: list[Fault[T]] = []

    def add(self, fault: Fault[T]) -> Fault[T]:
        self._faults = [*(old for old in self._faults if old.active or old.hold), fault]
        return fault

    def pick(self, subject: T) -> Fault[T] | None:
        """The newest active fault that matches."""
        for fault in reversed(self._faults):
            if fault.active and fault.matches(subject):
                if fault.times is not None:
                    fault.times -= 1
                return fault
        return None

    def clear(self) -> None:
        while self._faults:
            self._faults.pop().release()
