"""Ends work on other threads, which Python cannot interrupt: each of its waits is tied to a scope."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from shared.errors import Refusal


class Scope:
    """One load, or the like. Its first failure is the one that every thread in it raises."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._lock = threading.Lock()
        self._hooks: list[Callable[[], object]] = []
        self.error: Exception | None = None

    @property
    def remaining(self) -> float:
        return max(0, self._deadline - time.monotonic())

    def expire(self) -> None:
        """For its owner to call when no time remains."""
        self.cancel(Refusal(500, f"the load took more than {self._seconds:g} s"))

    def cancel(self, error: Exception) -> None:
        with self._lock:
            if self.error is None:
                self.error = error
                for hook in self._hooks:
                    hook()

    def check(self) -> None:
        if self.error:
            raise self.error

    @contextlib.contextmanager
    def waking(self, hook: Callable[[], object]) -> Iterator[None]:
        """A cancellation calls `hook`, which must make the block end soon, and is raised when it has."""
        with self._lock:
            self.check()
            self._hooks.append(hook)
        try:
            yield
        finally:
            with self._lock:
                self._hooks.remove(hook)
            self.check()

    def sleep(self, seconds: float) -> None:
        woken = threading.Event()
        with self.waking(woken.set):
            woken.wait(seconds)
