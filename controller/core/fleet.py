"""One leader's state, and the few moves that every kind of news comes down to."""

from collections import OrderedDict
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol

from controller.core.lender import Lender, Ticket
from controller.core.pool import Pool
from controller.core.recipes import Blocked, Recipe
from controller.core.slot import Instance, Phase, Slot, State
from controller.records import Environment, Key, Loaded
from controller.settings import Settings
from shared import labels

# Most loads end sooner than this, and then one write records both the claim and the load.
CLAIM_DELAY = 0.05


class Effects(Protocol):
    """What decisions ask of the world. None of these may call back into the fleet before it returns."""

    def may_claim(self) -> bool: ...

    def load(self, instance: Instance, recipe: Recipe, environment: Environment, ticket: Ticket) -> None:
        """For the sake of `ticket`. Ends in `calls.loaded` or `calls.load_failed`."""

    def pod_changed(self, slot: Slot, delay: float = 0) -> None:
        """`steps.next_step` may have something new to say."""

    def pool_changed(self, pool: Pool) -> None: ...

    def retired(self, slot: Slot, reason: str) -> None: ...


@dataclass(eq=False)
class Fleet:
    settings: Settings
    term: str
    effects: Effects
    slots: dict[str, Slot] = field(default_factory=dict)  # by the pod's UID
    pools: dict[Key, Pool] = field(default_factory=dict)
    lenders: dict[str, Lender] = field(default_factory=dict)  # by the Function's UID
    outdated: OrderedDict[Instance, str] = field(default_factory=OrderedDict)  # serving until their turn
    cordoned: set[str] = field(default_factory=set)

    def pool(self, key: Key) -> Pool:
        if key not in self.pools:
            self.pools[key] = Pool(key)
        return self.pools[key]

    def room(self, lender: Lender) -> int:
        """How many of its pods may be loading at once, next to those that serve."""
        pool = self.pools.get(lender.function.environment)
        limit = 1 if pool and pool.shared else lender.function.concurrency
        return max(0, min(limit - len(lender.serving), self.settings.max_loads or limit))

    def shortfall(self, lender: Lender) -> int:
        return lender.shortfall(self.room(lender)) if lender.recipe else 0

    def serve(self, lender: Lender, now: float) -> None:
        """Answers the waiters that can be answered, and asks for pods for the rest."""
        while lender.free and (ticket := next((t for t in lender.waiters if not t.fresh), None)):
            instance = lender.lend(ticket.caller, now)
            assert instance
            del lender.waiters[ticket]
            ticket.answer(instance.record.address)
        if self.shortfall(lender):
            pool = self.pool(lender.function.environment)
            pool.queue[lender] = None
            self.dispatch(pool, now)
            if pool.queue:
                self.effects.pool_changed(pool)

    def dispatch(self, pool: Pool, now: float) -> None:
        """Hands out ready pods in turns, so that one function's burst cannot starve another."""
        while pool.queue and pool.ready and self.effects.may_claim():
            lender, _ = pool.queue.popitem(last=False)
            if lender.function.environment == pool.key and self.shortfall(lender):
                self._load(pool, lender, now)
                if self.shortfall(lender):
                    pool.queue[lender] = None

    def _load(self, pool: Pool, lender: Lender, now: float) -> None:
        assert lender.recipe and pool.environment
        slot, function = next(iter(pool.ready)), lender.function
        slot.used, slot.shared = True, pool.shared
        if not slot.shared:
            slot.phase = Phase.TAKEN
            pool.refile(slot)
            pool.demand = pool.demand.claimed(now)
        host = f"[{slot.host}]" if ":" in slot.host else slot.host
        record = Loaded(
            function.key,
            function.uid,
            function.generation,
            lender.recipe.revision,
            f"{host}:{labels.RUNTIME_PORT}",
            slot.pod.restarts,
            slot.shared,
        )
        ticket = next(islice(lender.waiters, len(lender.loading) * function.requests_per_pod, None))
        instance = self.install(slot, lender, record, now)
        self.effects.load(instance, lender.recipe, pool.environment, ticket)
        self.effects.pod_changed(slot, CLAIM_DELAY)

    def install(self, slot: Slot, lender: Lender, record: Loaded, now: float) -> Instance:
        """A new instance, counted as loading."""
        instance = Instance(slot, lender.function, record, began=now, last_used=now)
        previous = lender.instances.get(record.address)
        lender.instances[record.address] = instance
        slot.instances.append(instance)
        lender.set_state(instance, State.LOADING)
        if previous and previous.slot is slot:  # a shared pod gets newer code; the old requests still count
            instance.leases = previous.leases
            slot.instances.remove(previous)
        elif previous:  # its address has passed to this pod, so it is dead
            self.drain(previous.slot, "deleted", now, dead=True)
        return instance

    def refuse(self, lender: Lender, refusal: Blocked) -> None:
        while lender.waiters:
            lender.waiters.popitem(last=False)[0].answer(refusal)

    def retire(self, instances: list[Instance], reason: str, now: float) -> None:
        """Stops lending them. A pod goes with its function, unless it is shared."""
        for instance in instances:
            self._stop_lending(instance)
        for instance in instances:
            if instance.slot.shared:
                self.effects.pod_changed(instance.slot)
            else:
                self.drain(instance.slot, reason, now)
        self._replace(instances, now)

    def drain(self, slot: Slot, reason: str, now: float, *, dead: bool = False) -> None:
        """Lets the pod's work finish, after which it is deleted. In a `dead` pod there is none."""
        if slot.phase is Phase.GONE:
            return
        if slot.phase is not Phase.DRAINING:
            slot.phase = Phase.DRAINING
            deadlines = [instance.leases.last_deadline for instance in slot.instances if instance.leases]
            slot.drain_deadline = max([now + self.settings.drain_timeout, *deadlines])
            if self.settings.data_plane and slot.instances and (slot.pod.served or slot.pod.loaded):
                # Routers have been sending it requests without asking us.
                slot.keep_until = max(
                    slot.keep_until, now + min(max(slot.instances[0].function.timeout, 30), 300)
                )
            self.effects.retired(slot, reason)
        if dead:
            slot.keep_until = slot.drain_deadline = 0
        if pool := self.pools.get(slot.pod.environment):
            pool.refile(slot)
        for instance in slot.instances:
            self._stop_lending(instance)
        self.effects.pod_changed(slot)
        self._replace(list(slot.instances), now)

    def _stop_lending(self, instance: Instance) -> None:
        self.outdated.pop(instance, None)
        if lender := self.lenders.get(instance.function.uid):
            lender.set_state(instance, State.RETIRED)

    def _replace(self, instances: list[Instance], now: float) -> None:
        for uid in dict.fromkeys(instance.function.uid for instance in instances):
            if lender := self.lenders.get(uid):
                self.serve(lender, now)

    def forget(self, instance: Instance) -> None:
        """Drops a retired instance, and with it the way from an untap to its leases."""
        instance.slot.instances.remove(instance)
        lender = self.lenders.get(instance.function.uid)
        if lender and lender.instances.get(instance.record.address) is instance:
            del lender.instances[instance.record.address]
