"""Calls for an address, the ends of their leases, and the outcomes of loads."""

from controller.core import changes
from controller.core.fleet import Fleet
from controller.core.lender import Lender, Ticket, lease_time
from controller.core.recipes import Blocked, Recipe
from controller.core.slot import Instance, State
from controller.records import Function
from controller.records.fission import DEFAULT_QUEUE

MAX_TRIES = 3  # pods that may fail in a row before the function is suspected
MAX_BACKOFF = 30.0


def lend(fleet: Fleet, function: Function, now: float, caller: str = "") -> str | None:
    """The warm path."""
    instance = changes.function_seen(fleet, function, now).lend(caller, now)
    return instance.record.address if instance else None


def wait(fleet: Fleet, recipe: Recipe, ticket: Ticket, now: float) -> None:
    """The cold path. Either raises, or the ticket is answered in time unless it is cancelled."""
    lender = changes.recipe_seen(fleet, recipe, now)
    if ticket.fresh or not lender.free:
        if not lender.free and not fleet.room(lender):  # a pod that cannot serve must not block one that can
            fleet.retire([item for item in lender.serving if not item.slot.pod.ready], "unready", now)
        if refusal := cold_refusal(fleet, lender, now, fresh=ticket.fresh):
            raise refusal.with_traceback(None)
    lender.waiters[ticket] = None
    fleet.serve(lender, now)


def cold_refusal(fleet: Fleet, lender: Lender, now: float, *, fresh: bool = False) -> Blocked | None:
    """What one more call that finds no free pod would be told at once."""
    function, room = lender.function, fleet.room(lender)
    pool = fleet.pool(function.environment)
    queue = 0 if fresh else function.queue or (DEFAULT_QUEUE if pool.shared else 0)
    if len(lender.waiters) >= room * function.requests_per_pod + queue:
        at_limit = pool.shared or room + len(lender.serving) >= function.concurrency
        why = f"its concurrency limit of {function.concurrency}" if at_limit else f"its limit of {room} loads"
        return Blocked(429, "concurrency", f"Function {function.key} is at {why}", retry_after=1)
    if not room:
        return None  # it will wait for a lease to end, which needs no pod
    if now < lender.retry_at:
        return lender.refusal
    if not fleet.effects.may_claim():
        return Blocked(503, "no-leader", "this controller cannot renew its Lease just now", retry_after=1)
    return pool.refusal


def cancel(fleet: Fleet, function: Function, ticket: Ticket) -> None:
    if lender := fleet.lenders.get(function.uid):
        lender.waiters.pop(ticket, None)
        if pool := fleet.pools.get(lender.function.environment):
            fleet.effects.pool_changed(pool)


def release(fleet: Fleet, uid: str, address: str, now: float, caller: str = "") -> bool:
    """Ends a lease. False if the address is not this function's."""
    lender = fleet.lenders.get(uid)
    instance = lender.instances.get(address) if lender else None
    if not (lender and instance):
        return False
    instance.leases.end(caller)
    released(fleet, lender, instance, now)
    return True


def released(fleet: Fleet, lender: Lender, instance: Instance, now: float) -> None:
    instance.last_used = now
    if instance.state is State.RETIRED:
        fleet.effects.pod_changed(instance.slot)
    elif instance.spent:
        fleet.retire([instance], "once-only", now)
    else:
        lender.refile(instance)
        if lender.waiters:
            fleet.serve(lender, now)


def tap(fleet: Fleet, uid: str, address: str, now: float, caller: str = "") -> bool:
    lender = fleet.lenders.get(uid)
    instance = lender.instances.get(address) if lender else None
    if instance:
        instance.last_used = now
        instance.leases.extend(caller, now + lease_time(instance.function))
        instance.streaming = instance.function.streaming and fleet.settings.data_plane
    return instance is not None


def loaded(fleet: Fleet, instance: Instance, now: float) -> None:
    if instance.state is not State.LOADING:
        return  # overtaken by a change, and on its way out
    lender = fleet.lenders[instance.function.uid]
    lender.failures, lender.retry_at = 0, 0
    instance.last_used = now
    lender.set_state(instance, State.SERVING)
    while lender.waiters and instance.lendable:
        ticket, _ = lender.waiters.popitem(last=False)
        lender.grant(instance, ticket.caller, now)
        ticket.answer(instance.record.address)
    changes.check_revision(fleet, lender, instance)
    fleet.effects.pod_changed(instance.slot)
    fleet.serve(lender, now)


def load_failed(fleet: Fleet, instance: Instance, refusal: Blocked, now: float) -> None:
    """A 4xx is the function's fault. Anything else is worth another pod or two."""
    if instance.state is not State.LOADING:
        return
    lender = fleet.lenders[instance.function.uid]
    if lender.recipe and lender.recipe.revision == instance.record.revision:
        lender.failures = max(lender.failures + 1, MAX_TRIES if refusal.status < 500 else 0)
        if lender.failures >= MAX_TRIES:
            lender.refusal = refusal
            lender.retry_at = now + min(2.0 ** min(lender.failures - MAX_TRIES + 1, 8), MAX_BACKOFF)
            fleet.refuse(lender, refusal)
    fleet.retire([instance], "load-failed", now)
