"""Who is to be told of a change."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Generic, ParamSpec

P = ParamSpec("P")


class Listeners(Generic[P]):
    def __init__(self) -> None:
        self._all: list[Callable[P, None]] = []

    @contextlib.contextmanager
    def listening(self, listener: Callable[P, None]) -> Iterator[None]:
        self._all.append(listener)
        try:
            yield
        finally:
            self._all.remove(listener)

    def tell(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for listener in self._all:
            listener(*args, **kwargs)
