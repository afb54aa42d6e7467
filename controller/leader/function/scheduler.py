"""Keeps each function's plan in step with the wall clock. `core.function.schedule` makes the plans."""

import contextlib
import math
import time
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import islice

from controller.core.events import spec as spec_events
from controller.core.function import schedule
from controller.core.function.schedule import Plan
from controller.core.function.state import FunctionState
from controller.core.pool import sizing
from controller.kube.workqueue import WorkQueue
from controller.leader.context import Context
from controller.leader.function.reconciler import FunctionReconciler
from controller.problem import Blocked
from controller.records import Function, Key, TimeTrigger
from controller.records.cron import Cron
from controller.records.provisioning import Provisioning

MOST_TIMERS = 32  # different schedules of one function, ahead of which it is loaded
REPLAN_EVERY = 10.0  # at least, since the measured times change, and the wall clock can be set


class Scheduler:
    def __init__(self, context: Context, functions: FunctionReconciler) -> None:
        self._context = context
        self._caches = context.caches
        self._functions = functions
        self._queue: WorkQueue[Key] = WorkQueue(
            "schedules", self._reconcile, subject=lambda key: key, workers=4
        )
        self._triggers: dict[Key, Counter[Cron]] = {}  # by Function
        # Minute -> a Function's window or timer -> the pods that it adds then. All share one rate of loads.
        self._openings: defaultdict[int, dict[tuple[Key, str], int]] = defaultdict(dict)
        self._totals: Counter[int] = Counter()  # by minute

    async def run(self) -> None:
        caches = self._caches
        with caches.functions.listening(self._on_function), caches.time_triggers.listening(self._on_trigger):
            for trigger in caches.time_triggers.items.values():
                self._on_trigger(None, trigger)
            for spec in caches.functions.items.values():
                self._on_function(None, spec)
            await self._queue.run()

    def _on_function(self, old: Function | None, new: Function | None) -> None:
        if new and (new.provisioning or (old and old.provisioning) or new.key in self._triggers):
            self._queue.add(new.key)

    def _on_trigger(self, old: TimeTrigger | None, new: TimeTrigger | None) -> None:
        for trigger, change in ((old, -1), (new, 1)):
            if trigger and trigger.cron:
                crons = self._triggers.setdefault(trigger.function, Counter())
                crons[trigger.cron] += change
                if not crons[trigger.cron]:
                    del crons[trigger.cron]
                if not crons:
                    del self._triggers[trigger.function]
                self._queue.add(trigger.function)

    async def _reconcile(self, key: Key) -> None:
        if (spec := self._caches.function(key, "")) is None:
            return
        function = self._context.state.functions.get(spec.uid)
        if function is None or function.spec != spec:
            with contextlib.suppress(Blocked):
                function = await self._functions.sync(key, spec.uid)
        # Not served by us. That can change with no event for the Function, so look again later.
        if function is None:
            if spec.provisioning or key in self._triggers:
                self._queue.add_after(key, REPLAN_EVERY)
            return
        now = time.time()
        plan, until = self._plan(function, now)
        if function.plan.target != plan.target and function.plan.provisioning == plan.provisioning:
            self._context.recorder.provisioned_target_changed(key)
        self._context.apply(spec_events.planned, function, plan)
        if function.spec.provisioning or key in self._triggers:
            self._queue.add_after(key, min(until - now, REPLAN_EVERY))

    def _plan(self, function: FunctionState, now: float) -> tuple[Plan, float]:
        spec, plan, until = function.spec, Plan(), math.inf
        if spec.provisioning:
            most = min(function.settings.max_provisioned, function.most_pods)
            lead = self._lead_time(function, self._pods_due_together(function, spec.provisioning, most, now))
            if function.plan.ahead > function.plan.target:  # warming up, which a new estimate must not undo
                lead = max(lead, function.plan.lead)
            plan, until = schedule.provisioned(spec.provisioning, most, lead, now)
        if function.load_seconds is None or function.load_seconds >= schedule.SLOW_LOAD:
            crons = list(islice(self._triggers.get(spec.key, ()), MOST_TIMERS))
            fires = min((cron.next_after(now) for cron in crons), default=math.inf)
            together = self._share_minute((spec.key, "timer"), fires, 1, now)
            lead = self._lead_time(function, min(together, schedule.MAX_TIMER_QUEUE))
            timer, timer_until = schedule.timer_due(crons, lead, now)
            plan, until = replace(plan, timer=timer), min(until, timer_until)
        return plan, until

    def _pods_due_together(
        self, function: FunctionState, provisioning: Provisioning, most: int, now: float
    ) -> int:
        target, changes_at = schedule.target_at(provisioning, now)
        return self._share_minute(
            (function.spec.key, "window"), changes_at, max(0, min(provisioning.peak, most) - target), now
        )

    def _share_minute(self, key: tuple[Key, str], at: float, pods: int, now: float) -> int:
        """Notes that a function wants more pods at that time. Gives how many all functions want then."""
        if at == math.inf:
            return pods
        if (minute := int(at // 60)) not in self._openings:
            for past in [past for past in self._openings if past < now // 60]:
                del self._openings[past], self._totals[past]
        self._totals[minute] += pods - self._openings[minute].get(key, 0)
        self._openings[minute][key] = pods
        return self._totals[minute]

    def _lead_time(self, function: FunctionState, pods: int) -> float:
        settings, refill = function.settings, max(function.pool.refill, 0.001)
        pods_a_second = settings.refresh_rate * min(1, sizing.SURGE_SECONDS / refill)
        if settings.max_loads and function.load_seconds:
            pods_a_second = min(pods_a_second, settings.max_loads / function.load_seconds)
        return schedule.lead_time(pods, pods_a_second, refill, function.load_seconds)
