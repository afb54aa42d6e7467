"""Work on other threads: alone, side by side, or in turns."""

import contextlib
import contextvars
import errno
import functools
import os
import threading
from collections.abc import Callable, Iterator

from fetcher.scope import Scope

NICENESS = 10  # about a tenth of the share of other threads


class Task:
    """A call on its own thread, under the caller's trace. It does not keep the process from ending."""

    def __init__(self, call: Callable[[], object], *, low_priority: bool = False) -> None:
        self.done = threading.Event()
        self.error: Exception | None = None
        arguments = (self._run, call, low_priority)
        try:
            threading.Thread(target=contextvars.copy_context().run, args=arguments, daemon=True).start()
        except RuntimeError:
            raise OSError(errno.EAGAIN, "no thread can be started") from None

    def join(self) -> None:
        self.done.wait()
        if self.error:
            raise self.error

    def _run(self, call: Callable[[], object], low_priority: bool) -> None:
        try:
            if low_priority:  # for good: a thread may not raise its own priority again
                with contextlib.suppress(OSError):
                    os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), NICENESS)
            call()
        except Exception as error:
            self.error = error
        finally:
            self.done.set()


def together(scope: Scope, first: Callable[[], object], *others: Callable[[], object]) -> None:
    """Returns when all have ended, `first` on this thread. One that fails cancels the scope."""

    def guarded(call: Callable[[], object]) -> None:
        try:
            call()
        except Exception as error:
            scope.cancel(error)

    def begin() -> None:
        tasks.extend(Task(functools.partial(guarded, call)) for call in others)
        first()

    tasks: list[Task] = []
    guarded(begin)
    for task in tasks:
        task.join()
    scope.check()


class Turns:
    """Lets so many threads in at once, in the order of their arrival."""

    def __init__(self, at_once: int) -> None:
        self._at_once = at_once
        self._lock = threading.Lock()
        self._line: list[threading.Event] = []  # the first `at_once` of them are in

    @contextlib.contextmanager
    def take(self, scope: Scope) -> Iterator[None]:
        turn = threading.Event()
        with self._lock:
            self._line.append(turn)
            if len(self._line) <= self._at_once:
                turn.set()
        try:
            with scope.waking(turn.set):
                turn.wait()
            yield
        finally:
            with self._lock:
                self._line.remove(turn)
                if len(self._line) >= self._at_once:
                    self._line[self._at_once - 1].set()
