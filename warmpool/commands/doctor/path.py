"""Checks the way that a call takes: from each controller to the leader, and from there to the pools."""

from collections.abc import AsyncIterator

import orjson

from controller.records import Pod
from shared.errors import UserError
from shared.sockets import host_port
from warmpool.commands import access
from warmpool.commands.access import each
from warmpool.commands.doctor.site import CONTROLLERS, Finding, Site, Unknown
from warmpool.commands.output import count
from warmpool.commands.routes import Reply

PROBE = "/v2/probe"


async def replicas(site: Site) -> AsyncIterator[Finding]:
    """A port-forward skips a pod's sidecar on the way in, but what the pod sends on does not."""
    hint = "; see Istio's PeerAuthentication, Sidecar and AuthorizationPolicy objects"
    hint = hint if site.report["controller"]["istio"] else ""
    found = await site.pods(CONTROLLERS, site.reach.home) if site.deployment else []
    pods = [pod for pod in map(Pod.parse, found) if pod.ready]

    async def probe(pod: Pod) -> tuple[str, Reply]:
        route = site.reach.route_to(pod.key, host_port(pod.ip, site.settings.port))
        try:
            return pod.key.name, await route.request("POST", PROBE, None, {}, access.TIMEOUT)
        except UserError as error:
            raise Unknown(str(error)) from None

    replies = await each(probe, pods) or [("the controller", await site.reach.request("POST", PROBE))]
    pools = 0
    for name, reply in replies:
        if reply.status != 200:
            yield "failed", f"{name} cannot pass a call to the leader: {reply.cause}{hint}"
            continue
        report = orjson.loads(reply.body)
        pools = report["pools"]
        for failure in report["failures"]:
            yield "failed", failure + hint
    through = count(len(replies), "controller")
    yield "otherwise", f"a call through {through} reaches the leader, which reaches {count(pools, 'pool')}"
