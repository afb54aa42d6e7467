"""The webhook under strain: every replica down, and its certificate replaced."""

import asyncio
import base64
import ssl
import time

import pytest

from hack.api import ApiError
from hack.namespace import is_ready
from hack.waiting import eventually
from shared.errors import UserError
from tests.e2e.release import CONFIGURATION, FUNCTIONS, HOME, WHO, plain_pod, uids
from tests.e2e.traffic import repeating

# A ReplicaSet doubles its wait after each failure. After this outage its own next try is at least 30 s away.
# The controller backs off too, and makes it try about 62 s into the outage.
OUTAGE, REFILL = 45, 20


async def test_an_outage_stops_only_new_pool_pods_and_they_return_with_the_webhook(release, space):
    await space.environment(terminationGracePeriod=1)
    warm, cold = [await space.function(name, code=WHO, idletimeout=900) for name in ("warm", "cold")]
    name = await release.router.answer(warm)
    await space.warm("python", 2)

    async def no_webhook():
        return not await release.pods("webhook")

    async def other_pod_runs():
        return is_ready(await space.get("Pod", other))

    async def refilling():
        return len(await space.pods("warmpool/state=idle")) == 2

    async with repeating(lambda: release.router.answer(warm), pause=0.2) as answers:
        await release.install(webhook={"replicas": 0})
        await eventually(no_webhook)
        assert await release.router.answer(cold) != name  # from a pod that was warm already
        await eventually(release.refusals)
        began = time.monotonic()

        with pytest.raises(ApiError, match="failed calling webhook"):
            await release.admit()
        other = await release.api.create(plain_pod(FUNCTIONS))
        await eventually(other_pod_runs)
        await space.delete("Pod", other)
        with pytest.raises(UserError, match="Failed"):
            await release.run(f"helm test warmpool --namespace={HOME}")
        await release.home.delete("Pod", "warmpool-test")

        await asyncio.sleep(OUTAGE - (time.monotonic() - began))
        assert not await refilling()
        await release.install()
        returned = time.monotonic()
        await eventually(refilling, REFILL)
        print(f"refilling {time.monotonic() - returned:.1f} s after the webhook's return")
        await space.warm("python", 2)
    assert set(answers) == {name}


async def test_the_certificate_is_renewed_before_it_expires_and_no_pod_is_refused(release, space):
    webhooks = await release.pods("webhook")

    async def served():
        """Each replica's certificate, if the API server would trust it on a new connection."""
        (hook,) = (await release.api.get("MutatingWebhookConfiguration", CONFIGURATION))["webhooks"]
        trust = ssl.create_default_context(cadata=base64.b64decode(hook["clientConfig"]["caBundle"]).decode())
        found = set()
        for pod in webhooks:
            _, writer = await asyncio.open_connection(
                pod["status"]["podIP"], 8443, ssl=trust, server_hostname=f"warmpool-webhook.{HOME}.svc"
            )
            found.add(ssl.cert_time_to_seconds(writer.get_extra_info("peercert")["notAfter"]))
            writer.close()
        return found

    async def all_expire(low, high):
        return all(low < expiry - time.time() < high for expiry in await served())

    await space.environment(poolsize=1, terminationGracePeriod=1)
    function = await space.function(code=WHO, onceOnly=True)
    async with (
        repeating(release.admit, pause=0.1) as admitted,
        repeating(served, pause=0.5),
        repeating(lambda: release.router.answer(function), pause=8),
    ):
        # A shorter lifetime brings on one rotation. The next comes by itself, with 40 s left.
        await release.install(webhook={"certificate": {"lifetime": "2m"}})
        await eventually(lambda: all_expire(0, 121), 180, interval=0.5)
        await release.install()
        await eventually(lambda: all_expire(86400, 366 * 86400), 180, interval=0.5)
    print(f"{len(admitted)} admissions")

    after = await release.pods("webhook")
    assert uids(after) == uids(webhooks)
    assert [pod["status"]["containerStatuses"][0]["restartCount"] for pod in after] == [0, 0]
    assert await release.refusals() == []
