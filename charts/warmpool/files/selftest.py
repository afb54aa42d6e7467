"""`helm test`: a call through each controller reaches the pools, and a new pool pod gets its stamp."""

import asyncio
import base64
import contextlib
import socket
import sys
import time
import urllib.request

import aiohttp

from controller.kube import client
from controller.kube.resources import PODS, SECRETS
from shared import labels, signing
from shared.sockets import host_port

PORT, PROBE = 8888, "/v2/probe"
PATIENCE = 20  # seconds, for the replicas of a roll-out that are still ending

POD = {
    "metadata": {"generateName": "warmpool-test-", "labels": {labels.POOL: "test"}},
    "spec": {
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            {
                "name": name,
                "image": "never-pulled",
                "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
                "resources": {"limits": {"cpu": "100m", "memory": "64Mi"}},
            }
            for name in ("runtime", labels.FETCHER_CONTAINER)
        ],
    },
}


async def stamp(namespace: str) -> object:
    async with client.connect() as api:
        pod = await api.request("POST", PODS.path(namespace), POD, query={"dryRun": "All"}, timeout=60)
    return pod["metadata"].get("annotations", {}).get(labels.STAMP)


async def signing_key(secret: str) -> bytes:
    """Empty with signing off, when there is no `secret`."""
    if not secret:
        return b""
    async with client.connect() as api:
        data = (await api.get(SECRETS.path(*secret.split("/")))).get("data", {})
    return signing.derive(base64.b64decode(data.get("secret", "")), "executor")


async def probe(session: aiohttp.ClientSession, key: bytes, address: str, host: str) -> list[str]:
    """What goes wrong with a call that enters there."""
    headers = {"Host": host} | signing.sign(key, "POST", PROBE, b"", time.time())
    try:
        async with session.post(f"http://{address}{PROBE}", headers=headers) as reply:
            if reply.status == 200:
                return list((await reply.json())["failures"])
            return [f"A call to {address} gets status {reply.status}: {(await reply.text()).strip()}"]
    except (aiohttp.ClientError, TimeoutError) as error:
        return [f"A call to {address} gets no answer: {error!r}"]


async def failures(home: str, secret: str) -> list[str]:
    try:
        key = await signing_key(secret)
    except client.ApiError as error:
        return [f"The signing key cannot be read: {error}"]
    service, peers = f"warmpool.{home}", f"warmpool-peers.{home}"
    try:
        replicas = {found[4][0] for found in socket.getaddrinfo(peers, PORT)}
    except OSError as error:
        return [f"No controller is found at {peers}: {error}"]
    entries = [(service, service), *((host_port(str(ip), PORT), f"{peers}:{PORT}") for ip in replicas)]
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=45)) as session:
        found = await asyncio.gather(*(probe(session, key, *entry) for entry in entries))
    if not any(found):
        print(f"Calls reach the leader and its pools, through the Service and {len(replicas)} controllers.")
    return sorted({failure for some in found for failure in some})


def sidecar(method: str, path: str) -> bool:
    """Asks Istio's agent in this pod, if there is one."""
    with contextlib.suppress(OSError):
        request = urllib.request.Request(f"http://localhost:15020{path}", method=method)
        urllib.request.urlopen(request, timeout=5).close()
        return True
    return False


async def main(namespace: str, home: str, secret: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while (failed := await failures(home, secret)) and time.monotonic() < deadline:
        await asyncio.sleep(2)
    if failed:
        if sidecar("GET", "/healthz/ready"):
            failed.append("These calls go through Istio's mesh, which may block them: run `warmpool doctor`.")
        sys.exit("\n".join(failed))
    try:
        if not await stamp(namespace):
            sys.exit(f"A pool pod in {namespace} did not pass through the webhook.")
    except client.ApiError as error:
        sys.exit(f"A pool pod in {namespace} was refused: {error}")
    print(f"The webhook admits pool pods in {namespace}.")


try:
    asyncio.run(main(*sys.argv[1:]))
finally:
    sidecar("POST", "/quitquitquit")  # a classic one would keep the pod from ending
