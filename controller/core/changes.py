"""News about Functions, Environments, and what functions are loaded from."""

from controller.core.fleet import Fleet
from controller.core.lender import Lender
from controller.core.recipes import Blocked, Missing, Recipe
from controller.core.slot import Instance
from controller.records import Environment, Function, Key


def function_seen(fleet: Fleet, function: Function, now: float) -> Lender:
    """A new generation retires the old one's pods at once."""
    lender = fleet.lenders.get(function.uid)
    if lender is None:
        lender = fleet.lenders[function.uid] = Lender(function)
    elif lender.function is not function:
        previous, lender.function = lender.function, function
        if function.generation != previous.generation:
            lender.recipe = None
            fleet.retire([*lender.loading, *lender.serving], "function-changed", now)
    return lender


def recipe_seen(fleet: Fleet, recipe: Recipe, now: float) -> Lender:
    """Other changes queue the pods for retirement, since one Secret can touch hundreds."""
    lender = function_seen(fleet, recipe.function, now)
    previous, lender.recipe = lender.recipe, recipe
    if previous is None or previous.revision != recipe.revision:
        lender.failures, lender.retry_at = 0, 0
        for instance in lender.serving:
            check_revision(fleet, lender, instance)
        fleet.serve(lender, now)
    return lender


def check_revision(fleet: Fleet, lender: Lender, instance: Instance) -> None:
    if lender.recipe and instance.record.revision != lender.recipe.revision:
        fleet.outdated.setdefault(instance, "refreshed")


def recipe_lost(fleet: Fleet, lender: Lender, refusal: Blocked) -> None:
    """Nothing can be loaded for now, but what is loaded goes on serving."""
    lender.recipe = None
    fleet.refuse(lender, refusal)


def function_gone(fleet: Fleet, lender: Lender, refusal: Blocked, now: float) -> None:
    """It was deleted, or is no longer ours to serve. Its lender stays for as long as untaps may come."""
    recipe_lost(fleet, lender, refusal)
    fleet.retire([*lender.loading, *lender.serving], "function-removed", now)


def environment_seen(fleet: Fleet, environment: Environment, now: float) -> None:
    pool = fleet.pool(environment.key)
    pool.environment, pool.refusal = environment, None
    for slot in list(pool.members):
        pool.refile(slot)
        fleet.effects.pod_changed(slot)
    fleet.dispatch(pool, now)
    fleet.effects.pool_changed(pool)


def environment_gone(fleet: Fleet, key: Key, now: float) -> None:
    """Idle pods in a ReplicaSet are left to go with their Deployment, which would only replace them."""
    pool = fleet.pool(key)
    pool.environment = None
    for slot in list(pool.members):
        pool.refile(slot)
    for lender in fleet.lenders.values():
        if lender.function.environment == key:
            recipe_lost(fleet, lender, Missing("Environment", key))
    for slot in list(fleet.slots.values()):
        if slot.pod.environment == key and slot.active and (slot.used or slot.spare):
            fleet.drain(slot, "environment-removed", now)
