"""Evicts pods as autoscalers do: with no cordon, and again after each 429."""

import asyncio

from hack.api import Api, ApiError, path
from shared.wire import Json


async def ask(api: Api, pod: Json, **options: object) -> str:
    """Gives why it is refused for now, if it is. `options` are those of the deletion."""
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name},
        "deleteOptions": options,
    }
    try:
        await api.request("POST", path("Pod", name, namespace, "eviction"), body)
    except ApiError as error:
        if error.status not in (404, 429):
            raise
        return str(error) if error.status == 429 else ""
    return ""


async def evict(api: Api, pod: Json, pause: float = 2) -> None:
    while await ask(api, pod):
        await asyncio.sleep(pause)
