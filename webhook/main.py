"""`warmpool webhook`. It starts only with a valid patch and certificate, so a bad roll-out just stalls."""

import asyncio
import contextlib
from collections.abc import Sequence

import aiohttp

from shared import logs, serving, settings
from shared.podspec import patch_file
from webhook.certificate import Certificate
from webhook.evictions import Evictions
from webhook.mutation import Mutation
from webhook.review import Reviewer
from webhook.server import Server
from webhook.settings import Settings

log = logs.Log(__name__)


def main(argv: Sequence[str]) -> int:
    config = settings.load(Settings, "webhook", argv)
    doubts: list[str] = []
    mutation = Mutation(config, patch_file.load(config.pod_spec_patch, doubts.append))

    async def serve(stop: asyncio.Event) -> None:
        if doubts:
            log.warning("the patch may not be read as it was meant", doubts=doubts)
        certificate = Certificate(config.tls_cert, config.tls_key)
        async with contextlib.AsyncExitStack() as stack:
            connector = aiohttp.TCPConnector(force_close=True)  # so that each try may find another replica
            session = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))
            evictions = Evictions(config.controller_url, session)
            server = Server(Reviewer(mutation), evictions, lambda: certificate.expiry)
            await stack.enter_async_context(
                serving.listen(server.admission_app(), config.host, config.port, tls=certificate.context)
            )
            if config.metrics_port:
                await stack.enter_async_context(
                    serving.listen(server.metrics_app(), config.host, config.metrics_port)
                )
            log.info("admitting", stamp=mutation.stamp, istio=config.enable_istio)
            await certificate.follow(stop)
            server.stopping = True

    return serving.run(config, serve)
