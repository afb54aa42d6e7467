"""`helm test`: a controller is ready behind its Service, and the API server gets a pool pod stamped."""

import asyncio
import sys
import urllib.request

from controller.kube import client
from controller.kube.resources import PODS
from shared import labels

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


def main(namespace: str, readiness: str) -> None:
    try:
        if readiness:
            urllib.request.urlopen(readiness, timeout=30).close()
            print("A controller is ready.")
        if not asyncio.run(stamp(namespace)):
            sys.exit(f"A pool pod in {namespace} did not pass through the webhook.")
    except OSError as error:
        sys.exit(f"No controller is ready at {readiness}: {error}")
    except client.ApiError as error:
        sys.exit(f"A pool pod in {namespace} was refused: {error}")
    print(f"The webhook admits pool pods in {namespace}.")


main(*sys.argv[1:])
