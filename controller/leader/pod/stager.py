"""Has idle pods unpack the archives that their pool is likeliest to need next."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from controller.core.pod.occupancy import Empty
from controller.core.pod.state import Phase, PodState
from controller.core.pool import staging
from controller.core.pool.state import Need, Pool
from controller.core.state import Load
from controller.leader.context import Context
from controller.leader.fetchers import NoAnswer, Reply
from controller.problem import Blocked
from controller.records import Key, Package
from shared import logs, protocol
from shared.yielding import yielding

log = logs.Log(__name__)

# Together these bound the load on the storage service, over all pools.
EVERY = 0.5
AT_ONCE = 2
RANK_EVERY = 2.0  # a pass over all Functions
RANK_SECONDS_EACH = 0.002  # so that with thousands, passes come seldom enough to cost about 1% of a core
TIMEOUT = 120.0
FIRST_PAUSE, MAX_PAUSE = 30.0, 3600.0  # for an archive that could not be staged
POD_CANNOT_STAGE, POD_PAUSE = (401, 409, 507), 300.0


@dataclass
class _Archive:
    """What we know of one Package's contents, in one pool."""

    first_seen: float
    pause: float = 0
    retry_at: float = 0


class Stager:
    def __init__(self, context: Context, loads: Callable[[], Iterable[Load]]) -> None:
        """`loads` gives those under way."""
        self._loads = loads
        self._state = context.state
        self._caches = context.caches
        self._fetchers = context.fetchers
        self._clock = context.clock
        self._archives: dict[tuple[Key, str], _Archive] = {}  # by Environment and digest
        self._rankings: dict[Key, list[Package]] = {}  # by Environment
        self._under_way: set[Key] = set()  # one for each namespace at most, whose origin may be slow
        self._turns: dict[Key, float] = {}  # when each pool last had one

    async def run(self) -> None:
        rank_at = 0.0
        async with asyncio.TaskGroup() as tasks:
            while self._state.settings.staging_budget:
                await asyncio.sleep(EVERY)
                if self._clock() >= rank_at:
                    await self._rank()
                    rank_at = self._clock() + max(
                        RANK_EVERY, RANK_SECONDS_EACH * len(self._caches.functions.items)
                    )
                if choice := self._choose(self._clock()):
                    tasks.create_task(self._stage(*choice))

    async def _rank(self) -> None:
        caches, now = self._caches, self._clock()
        archives: dict[tuple[Key, str], _Archive] = {}
        candidates = defaultdict(list)
        async for spec in yielding(caches.functions.items.values()):
            if spec.is_history and spec.uid not in self._state.functions:
                continue
            if (package := caches.packages.items.get(spec.package)) and package.immutable:
                with contextlib.suppress(Blocked):
                    caches.catalog.resolve(spec)  # so it is ours, and may use that Package
                    key = spec.environment, package.digest
                    known = archives[key] = archives.get(key) or self._archives.get(key) or _Archive(now)
                    function = self._state.functions.get(spec.uid)
                    cold = not function or spec.once_only or not (function.serving or function.loading)
                    active_at = max(known.first_seen, function.cold_started_at if function else 0)
                    candidates[spec.environment].append(staging.Candidate(package, cold, active_at))
        self._archives = archives
        self._rankings = {key: staging.ranked(items) for key, items in candidates.items()}
        self._turns = {key: at for key, at in self._turns.items() if key in candidates}

    def _choose(self, now: float) -> tuple[Pool, PodState, Package, Empty] | None:
        if len(self._under_way) >= AT_ONCE or not self._state.may_claim:
            return None
        awaited = [load for load in self._loads() if load.waiter]
        busy = {load.inputs.function.environment for load in awaited}
        busy_nodes = {load.specialization.pod.observed.node for load in awaited}
        taken = {key.namespace for key in self._under_way}
        free = (key for key in self._rankings if key.namespace not in taken)
        for key in sorted(free, key=lambda key: self._turns.get(key, 0)):
            pool = self._state.pools.get(key)
            if pool is None or pool.queues[Need.CALLERS] or key in busy:  # callers come first
                continue
            due = (item for item in self._rankings[key] if now >= self._archives[key, item.digest].retry_at)
            pods = staging.stageable(pool, now)
            choice = staging.next_staging(pods, due, now) if pods else None
            if choice and choice[0].observed.node not in busy_nodes:
                self._under_way.add(key)
                self._turns[key] = now
                return pool, *choice, pods[choice[0]]
        return None

    async def _stage(self, pool: Pool, pod: PodState, package: Package, room: Empty) -> None:
        observed, budget = pod.observed, self._state.settings.staging_budget
        if observed.disk_limit:  # above which the kubelet would evict it
            budget = min(budget, int(observed.disk_limit / 2))
        keep_archive = bool(pod.environment and pod.environment.keep_archive)
        order = protocol.Stage(self._fetchers.addressee(pod), package.archive, keep_archive, budget)
        # From now on, since a load of it takes over the work under way
        room.staged, room.staged_at, room.staging = package.digest, self._clock(), True
        try:
            reply = await self._fetchers.send(pod, order, TIMEOUT)
        except NoAnswer as error:
            reply = Reply(507, f"the fetcher cannot be reached: {error}")
        except TimeoutError:
            reply = Reply(502, "timed out")
        finally:
            self._under_way.discard(pool.key)
        room.staged, room.staging = package.digest if reply.status == 200 else "", False
        if reply.status == 200 or pod.phase is Phase.HELD:  # else a load has come first
            self._note(room, self._archives.get((pool.key, package.digest), _Archive(0)), reply.status)
            if reply.status != 200:
                log.info(
                    "did not stage an archive",
                    package=str(package.key),
                    status=reply.status,
                    cause=reply.text,
                )

    def _note(self, room: Empty, archive: _Archive, status: int) -> None:
        """Whichever of the two is at fault is left out for a while."""
        if status == 200:
            archive.pause = 0
        elif status in POD_CANNOT_STAGE:
            room.stage_after = self._clock() + POD_PAUSE
        else:
            archive.pause = MAX_PAUSE if status == 413 else min(2 * archive.pause or FIRST_PAUSE, MAX_PAUSE)
            archive.retry_at = self._clock() + archive.pause
