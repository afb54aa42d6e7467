"""Retires the pods that hold a Secret which has been deleted.

It must have been gone for a while, since some deploys delete a Secret and make it again.
"""

import asyncio
import contextlib

from controller.core.events import health
from controller.kube.client import ApiError
from controller.leader.context import Context
from controller.records import Key
from shared.yielding import yielding


async def withdraw_deleted(context: Context) -> None:
    settings, secrets = context.state.settings, context.caches.secrets
    missing_since: dict[Key, float] = {}
    while True:
        await asyncio.sleep(settings.reaper_interval)
        holders = {
            (key, function): None
            async for function in yielding(context.state.functions.values())
            if function.unresolved or function.outdated or function.rolled_back
            for item in function.serving
            for key in function.secrets_in(item)
            if key not in secrets.items
        }
        missing_since = {key: missing_since.get(key, context.clock()) for key, _ in holders}
        for key, function in holders:
            with contextlib.suppress(ApiError):
                overdue = context.clock() >= missing_since[key] + settings.deleted_secret_grace
                if overdue and await secrets.read(key) is None:
                    context.apply(health.secret_withdrawn, function, key)
