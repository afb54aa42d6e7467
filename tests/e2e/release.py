"""The Helm release under test, and the namespaces around it."""

import asyncio
import base64
import contextlib

from hack.api import Api
from hack.namespace import Namespace
from hack.node import images
from hack.waiting import eventually
from shared import labels
from tests.e2e.traffic import RetryingRouter

HOME, FUNCTIONS = "warmpool", "default"
URL = f"http://warmpool.{HOME}"
CONFIGURATION = f"fission-warmpool-{HOME}"
BUSYBOX = "localhost/pause:1"

# Every namespace here enforces `restricted`, so each test also shows that all its pods meet that level.
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
POD_SECURITY = {"runAsNonRoot": True, "runAsUser": 10001, "seccompProfile": {"type": "RuntimeDefault"}}
CONTAINER_SECURITY = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


def patch(greeting):
    runtime = {"name": "$runtime", "env": [{"name": "GREETING", "value": greeting}]}
    return {
        "securityContext": POD_SECURITY,
        "containers": [runtime | {"securityContext": CONTAINER_SECURITY}],
    }


VALUES = {"podSpecPatch": patch("from the patch")}

# Answers with its pod's name, after `?sleep=SECONDS`.
WHO = """
import asyncio, socket

async def main(request):
    await asyncio.sleep(float(request.query.get("sleep", 0)))
    return socket.gethostname()
"""


def plain_pod(namespace, tags=None, containers=("main",)):
    spec = {
        "securityContext": POD_SECURITY,
        "terminationGracePeriodSeconds": 1,
        "containers": [
            {"name": name, "image": BUSYBOX, "securityContext": CONTAINER_SECURITY} for name in containers
        ],
    }
    metadata = {"generateName": "plain-", "namespace": namespace, "labels": tags or {}}
    return {"kind": "Pod", "metadata": metadata, "spec": spec}


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


class Release:
    def __init__(self, node):
        self.node = node
        self.api = Api.from_kubeconfig(node.kubeconfig)
        self.router = RetryingRouter(URL)
        self.home = self.space = None
        self._values = None

    @classmethod
    @contextlib.asynccontextmanager
    async def on(cls, node):
        release = cls(node)
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(release.api.close)
            stack.push_async_callback(release.router.close)
            release.home, release.space = await release.namespace(HOME), await release.namespace(FUNCTIONS)
            yield release

    async def run(self, command, *arguments):
        return await asyncio.to_thread(self.node.run, *command.split(), *arguments)

    async def namespace(self, name):
        await self.api.apply({"kind": "Namespace", "metadata": {"name": name, "labels": RESTRICTED}})
        space = Namespace(self.api, name, images.RUNTIME)
        await eventually(lambda: space.find("ServiceAccount", "default"))
        return space

    async def install(self, wait=True, **changes):
        """Installs or upgrades to VALUES with these changes, and waits until the old pods are gone."""
        values = VALUES | changes
        if values == self._values:
            return
        await self.check_logs()
        self._values = None
        await asyncio.to_thread(self.node.install, values, namespace=HOME, wait=wait)
        if not wait:
            return
        await eventually(self._rolled_out, 120, interval=0.3)
        signing = values.get("signing", {})
        where = signing.get("existingSecret", "warmpool-auth"), signing.get("existingSecretNamespace", HOME)
        secret = await eventually(lambda: self.api.find("Secret", *where))
        self.router.secret = base64.b64decode(secret["data"]["secret"]).decode()
        await eventually(self.router.ready)
        self._values = values

    async def _rolled_out(self):
        wanted = sum(item["spec"]["replicas"] for item in await self.home.list("Deployment"))
        return len(await self.pods("controller", "webhook")) == wanted

    async def uninstall(self, *flags):
        self._values = None
        await self.run(f"helm uninstall warmpool --namespace={HOME} --wait --ignore-not-found", *flags)

    def pods(self, *components):
        return self.home.pods(f"app.kubernetes.io/component in ({','.join(components)})", terminating=True)

    async def admit(self):
        """A dry run of creating a pool pod, through every webhook."""
        pod = plain_pod(FUNCTIONS, {labels.POOL: "probe"}, ("runtime", labels.FETCHER_CONTAINER))
        pod = await self.api.create(pod, dryRun="All")
        assert labels.STAMP in pod["metadata"]["annotations"]
        return pod

    async def refusals(self):
        """Why ReplicaSets could not create pods, since the test began."""
        return [event["message"] for event in await self.space.events("FailedCreate")]

    async def check_logs(self):
        """The chart grants the controllers all that they ask for, and neither program hits a bug."""
        if self._values:
            selector = "--selector=app.kubernetes.io/component in (controller,webhook)"
            lines = (await self.run(f"kubectl logs --namespace={HOME} --tail=-1", selector)).splitlines()
            denied = [line for line in lines if "system:serviceaccount:" in line and "forbidden" in line]
            assert not denied
            assert not [line for line in lines if '"level":"error"' in line]

    async def empty(self):
        """Removes every Fission object and pool pod, without waiting for their grace periods."""
        if not await self.api.find("CustomResourceDefinition", "environments.fission.io"):
            return
        await self.run("kubectl delete functions,packages,environments --all --all-namespaces")

        async def no_pods():
            pods = await self.api.list("Pod", labels=labels.POOL)
            for metadata in (pod["metadata"] for pod in pods):
                await self.api.delete("Pod", metadata["name"], metadata["namespace"], grace=0)
            return not pods and not await self.api.list("Deployment", labels=labels.POOL)

        await eventually(no_pods, interval=0.3)
        await self.api.delete_all("Event", FUNCTIONS)
