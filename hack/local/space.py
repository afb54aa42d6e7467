"""A throwaway namespace on the local cluster, with controllers that watch only it."""

import contextlib
import secrets
from collections.abc import Mapping
from typing import Any, Self

from hack.local.cluster import Cluster
from hack.local.node import REAL_IMAGE, SIMULATED_IMAGE
from hack.local.programs import Controller
from hack.local.proxy import Proxy
from hack.namespace import Namespace
from shared.wire import Json


class Space(Namespace):
    """Leaving it ends its controllers, proxies and pods, and deletes the namespace."""

    def __init__(self, cluster: Cluster, name: str = "") -> None:
        super().__init__(cluster.api, name or f"space-{secrets.token_hex(4)}", SIMULATED_IMAGE)
        self.cluster = cluster
        self.node = cluster.node
        self.controllers: list[Controller] = []
        self._clients = contextlib.AsyncExitStack()
        self._siblings = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._clients.aclose()
        await self._siblings.aclose()
        await self.node.abandon(self.name)
        await self.cluster.start_api_server()
        await self.api.delete("Namespace", self.name)
        for kind in ("Deployment", "ReplicaSet", "Pod"):
            await self.api.delete_all(kind, self.name, grace=0)

    async def sibling(self, name: str = "") -> "Space":
        """Another namespace, which ends with this one."""
        return await self._siblings.enter_async_context(Space(self.cluster, name))

    async def environment(self, name: str = "python", real: bool = False, **spec: Any) -> Json:
        return await super().environment(name, **({"image": REAL_IMAGE} if real else {}) | spec)

    async def proxy(self, token: str = "") -> Proxy:
        proxy = await self.cluster.proxy(token)
        self._clients.push_async_callback(proxy.close)
        return proxy

    async def controller(
        self,
        *flags: str,
        proxy: bool | Proxy = False,
        env: Mapping[str, str] = {},
        secret: str = "",
        token: str = "",
        ready: bool = True,
    ) -> Controller:
        """Its Lease is in this namespace. Later flags win, so `flags` can override ours."""
        through = await self.proxy(token) if proxy is True else proxy or None
        own = (f"--namespace={self.name}", f"--default-namespace={self.name}")
        controller = await self.cluster.controller(
            *own, *flags, env=env, secret=secret, proxy=through, token=token, ready=False
        )
        self.controllers.append(controller)
        self._clients.push_async_callback(controller.close)
        if ready:
            await controller.until_ready()
        return controller
