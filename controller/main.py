"""`warmpool controller`: puts the parts together. If any of their tasks dies, the process exits."""

import asyncio
import contextlib
import gc
from collections.abc import Sequence

import aiohttp

from controller.api.executor import Executor
from controller.api.relay import Relay
from controller.api.server import Server
from controller.caches import Caches
from controller.keyring import Keyring
from controller.kube import client
from controller.leader.leadership import Leadership
from controller.settings import Settings
from controller.telemetry.gauges import Gauges
from controller.telemetry.metrics import Metrics
from controller.telemetry.recorder import Recorder
from controller.telemetry.status import Status
from shared import logs, serving, settings, tracing

log = logs.Log(__name__)


def main(argv: Sequence[str]) -> int:
    config = settings.load(Settings, "controller", argv)
    tracing.configure("warmpool-controller")
    gc.set_threshold(50_000)  # above what a page of a list allocates, or each would cause a full collection
    return serving.run(config, lambda stop: _serve(config, stop))


async def _serve(config: Settings, stop: asyncio.Event) -> None:
    async with contextlib.AsyncExitStack() as stack:
        api = await stack.enter_async_context(client.connect(config.kubeconfig))
        peers = await stack.enter_async_context(
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
            )
        )
        keyring, metrics = Keyring(api, config), Metrics()
        caches = Caches(api, config, lambda: keyring.key_id)
        recorder = Recorder(caches, metrics)
        leadership = Leadership(caches, keyring, recorder)
        metrics.registry.register(Gauges(caches, lambda: term.state if (term := leadership.term) else None))
        relay = Relay(config, leadership, keyring, peers, stop)
        server = Server(Executor(relay, Status(caches, keyring, recorder)), keyring, metrics)

        listeners = await stack.enter_async_context(contextlib.AsyncExitStack())
        await listeners.enter_async_context(serving.listen(server.app(), config.host, config.port))
        for app, port in (
            (server.metrics_app, config.metrics_port),
            (server.eviction_app, config.eviction_port),
        ):
            if port:
                await listeners.enter_async_context(serving.listen(app(), config.host, port))

        async def work() -> None:
            await caches.synced()
            await keyring.ready.wait()
            gc.freeze()  # collections need not walk the imported modules, or the first pods
            server.synced = True
            log.info("ready", namespaces=config.watched, signing=bool(keyring.key_id))
            await leadership.run(stop)

        async with asyncio.TaskGroup() as tasks:
            background = [tasks.create_task(part.run()) for part in (caches, keyring, recorder)]
            working = tasks.create_task(work())
            await stop.wait()
            server.stopping = True
            if server.synced:
                await working
            await listeners.aclose()  # the calls that still wait need the watches, to find the next leader
            for task in (working, *background):
                task.cancel()
