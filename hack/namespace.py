"""Short ways to make and read the objects of one namespace, on any cluster."""

from typing import Any

from hack import manifests
from hack.api import Api
from hack.waiting import eventually
from shared import labels
from shared.wire import Json


def is_ready(pod: Json) -> bool:
    conditions = pod["status"].get("conditions", [])
    ready = any(item["type"] == "Ready" and item["status"] == "True" for item in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]


def name_of(thing: str | Json) -> str:
    return thing if isinstance(thing, str) else str(thing["metadata"]["name"])


class Namespace:
    """Wherever a name is asked for, the object will do too."""

    def __init__(self, api: Api, name: str, image: str) -> None:
        self.api = api
        self.name = name
        self.image = image

    async def open(self) -> None:
        """Creates the namespace, and waits until it can hold pods."""
        await self.api.create({"kind": "Namespace", "metadata": {"name": self.name}})
        await eventually(lambda: self.find("ServiceAccount", "default"), interval=0.02)

    async def environment(self, name: str = "python", **spec: Any) -> Json:
        image = spec.pop("image", self.image)
        return await self.api.create(manifests.environment(name, self.name, image, **spec))

    async def function(
        self,
        name: str = "hello",
        env: str | Json = "python",
        code: manifests.Code | None = manifests.HELLO,
        **spec: Any,
    ) -> Json:
        """Also makes a Package of the same name, unless `code` is None."""
        if code is not None:
            await self.package(name, env, code)
        return await self.api.create(manifests.function(name, self.name, name_of(env), **spec))

    async def package(
        self, name: str, env: str | Json = "python", code: manifests.Code = manifests.HELLO, **spec: Any
    ) -> Json:
        return await self.api.create(manifests.package(name, self.name, name_of(env), code, **spec))

    async def create(self, kind: str, name: str, **fields: Any) -> Json:
        """For example `create("Secret", "login", stringData={"user": "a"})`."""
        metadata = {"name": name, "namespace": self.name, **fields.pop("metadata", {})}
        return await self.api.create({"kind": kind, "metadata": metadata, **fields})

    async def get(self, kind: str, name: str | Json) -> Json:
        return await self.api.get(kind, name_of(name), self.name)

    async def find(self, kind: str, name: str | Json) -> Json | None:
        return await self.api.find(kind, name_of(name), self.name)

    async def patch(
        self, kind: str, name: str | Json, patch: Json | list[Json], *, subresource: str = ""
    ) -> Json:
        return await self.api.patch(kind, name_of(name), self.name, patch, subresource=subresource)

    async def delete(self, kind: str, name: str | Json, *, grace: int | None = None) -> None:
        await self.api.delete(kind, name_of(name), self.name, grace=grace)

    async def pods(self, selector: str = "", *, terminating: bool = False, **labels: str) -> list[Json]:
        """Pods that match the selector and labels, less those being deleted unless `terminating`."""
        terms = [selector, *(f"{key}={value}" for key, value in labels.items())]
        pods = await self.api.list("Pod", self.name, labels=",".join(filter(None, terms)))
        return [pod for pod in pods if terminating or "deletionTimestamp" not in pod["metadata"]]

    async def idle(self, env: str | Json = "python") -> list[Json]:
        """The ready pods in an Environment's pool."""
        selector = (
            f"{labels.STATE}={labels.IDLE},{labels.ENVIRONMENT_NAME}={labels.label_value(name_of(env))}"
        )
        return list(filter(is_ready, await self.pods(selector)))

    async def warm(self, env: str | Json = "python", size: int = 2, *, timeout: float = 90) -> list[Json]:
        """Waits until the pool has exactly `size` ready pods, all held by a controller."""

        async def full() -> tuple[list[Json]]:
            pods = await self.idle(env)
            held = [pod for pod in pods if labels.TERM in pod["metadata"].get("annotations", {})]
            assert len(pods) == len(held) == size, f"{len(pods)} are ready and {len(held)} held"
            return (pods,)

        return (await eventually(full, timeout, what=f"{size} warm pods of {name_of(env)}"))[0]

    async def events(self, reason: str = "") -> list[Json]:
        return await self.api.list("Event", self.name, fields=reason and f"reason={reason}")

    async def list(self, kind: str, selector: str = "") -> list[Json]:
        return await self.api.list(kind, self.name, labels=selector)
