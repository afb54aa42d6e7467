"""What the workers of one term share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Concatenate, ParamSpec, TypeVar

from controller import clock
from controller.caches import Caches
from controller.core.settle import settle
from controller.core.state import LeaderState
from controller.keyring import Keyring
from controller.kube.workqueue import Gate
from controller.leader.fetchers import Fetchers
from controller.telemetry.recorder import Recorder

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    state: LeaderState
    caches: Caches
    keyring: Keyring
    fetchers: Fetchers
    recorder: Recorder
    gate: Gate  # returns while we hold the Lease
    clock: Callable[[], float] = clock.now

    def apply(
        self, event: Callable[Concatenate[LeaderState, float, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs a handler of `core.events`, and settles what it has touched."""
        now = self.clock()
        try:
            return event(self.state, now, *args, **kwargs)
        finally:
            settle(self.state, now)
