"""Stands by, leads while the Lease is ours, and stands by again."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from controller.caches import Caches
from controller.core.events import adoption
from controller.keyring import Keyring
from controller.leader.election import Election
from controller.leader.term import Term
from controller.telemetry.recorder import Recorder
from shared import logs

log = logs.Log(__name__)


class Leadership:
    def __init__(self, caches: Caches, keyring: Keyring, recorder: Recorder) -> None:
        self.election = Election(caches)
        self.term: Term | None = None  # set while it can take calls
        self._caches = caches
        self._keyring = keyring
        self._recorder = recorder
        self._interested: set[asyncio.Timeout] = set()

    @property
    def leader_address(self) -> str:
        """Of another controller that leads, if one does."""
        lease = self.election.lease
        return lease.address if lease and lease.holder and lease.address != self.election.address else ""

    @contextlib.asynccontextmanager
    async def until_change(self) -> AsyncIterator[None]:
        """Breaks off its block, without an error, when the leader changes."""
        try:
            async with asyncio.timeout(None) as scope:
                self._interested.add(scope)
                try:
                    yield
                finally:
                    self._interested.discard(scope)
        except TimeoutError:
            if not scope.expired():
                raise

    def _changed(self) -> None:
        while self._interested:
            self._interested.pop().reschedule(0)

    async def run(self, stop: asyncio.Event) -> None:
        """Returns after `stop`, with the Lease handed over."""
        with self._caches.lease.listening(
            lambda old, new: None if old and new and old.holder == new.holder else self._changed()
        ):
            calls = None
            while not stop.is_set():
                async with asyncio.TaskGroup() as tasks:
                    campaign = tasks.create_task(self.election.campaign())
                    await _first(campaign, tasks.create_task(stop.wait()))
                if self.election.term and not stop.is_set():
                    calls = await self._lead(stop)
            await self.election.release(calls)

    async def _lead(self, stop: asyncio.Event) -> dict[str, int] | None:
        """Gives the calls that it leaves running, if it has handed over."""
        term = Term(self._caches, self._keyring, self._recorder, self.election)

        async def serve() -> None:
            async with term.running():
                self.term = term
                self._changed()
                log.info("leading", term=term.state.term, pods=len(term.state.pods))
                await stop.wait()
                await term.hand_over()

        try:
            async with asyncio.TaskGroup() as tasks:
                await _first(tasks.create_task(serve()), tasks.create_task(self.election.hold()))
        finally:
            self.term = None
            term.allocator.close()
            self._changed()
        log.info("no longer leading", term=term.state.term)
        return adoption.calls_to_hand_over(term.state) if term.state.stopping else None


async def _first(*tasks: asyncio.Task[object]) -> None:
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
