"""What the passing of time does: leases expire, and idle, unready and outdated pods retire."""

from controller.core import calls
from controller.core.fleet import Fleet
from controller.core.lender import Lender
from controller.core.slot import Instance, Slot, State

UNREADY_GRACE = 30.0


def reap_at(fleet: Fleet, instance: Instance) -> float | None:
    """When it will count as idle, if nothing keeps it. `retainPods` is not considered."""
    if instance.leases or instance.slot.websocket or instance.slot.shared:
        return None
    timeout = instance.function.idle_timeout
    timeout_or_default = fleet.settings.idle_timeout if timeout is None else timeout
    return instance.last_used + max(timeout_or_default, fleet.settings.reaper_interval)


def sweep_function(fleet: Fleet, lender: Lender, now: float) -> None:
    for instance in list(lender.instances.values()):
        if instance.leases and instance.leases.expire(now):
            calls.released(fleet, lender, instance, now)
    for instance in list(lender.instances.values()):
        if instance.state is State.RETIRED and instance.slot.shared and not instance.leases:
            fleet.forget(instance)
    idle = [item for item in lender.serving if (due := reap_at(fleet, item)) is not None and now >= due]
    surplus = len(lender.serving) - lender.function.retain_pods
    if idle and surplus > 0 and fleet.effects.may_claim():  # else no pod could take their place
        fleet.retire(sorted(idle, key=lambda item: item.last_used)[:surplus], "idle", now)


def sweep_pod(fleet: Fleet, slot: Slot, now: float) -> None:
    pool = fleet.pools.get(slot.pod.environment)
    if not slot.active or not (slot.term or slot.used) or pool is None or pool.environment is None:
        return
    if slot.unready_since is not None and now - slot.unready_since >= UNREADY_GRACE:
        fleet.drain(slot, "unready", now)
    elif not pool.matches(slot) and not pool.environment.error:
        # A broken edit of the Environment must not take down the pods that work.
        if pool.proven == pool.environment.runtime:
            for instance in slot.instances:
                if instance.state is State.SERVING:
                    fleet.outdated.setdefault(instance, "environment-changed")
        elif slot.instances and pool.on_trial != pool.environment.runtime:
            pool.on_trial = pool.environment.runtime
            fleet.effects.pool_changed(pool)
        if slot.spare and all(instance.state is State.RETIRED for instance in slot.instances):
            fleet.drain(slot, "environment-changed", now)


def refresh_one(fleet: Fleet, now: float) -> None:
    if fleet.outdated and fleet.effects.may_claim():
        instance, reason = fleet.outdated.popitem(last=False)
        fleet.retire([instance], reason, now)
