"""Fission and warmpool on one real node, and a user's view of them, in namespace `default`."""

import asyncio
import contextlib
import json
import re
import secrets

import aiohttp

from hack import manifests
from hack.api import ApiError
from hack.fission import EXECUTOR_URL, NAMESPACE
from hack.namespace import Namespace, is_ready
from hack.node import images
from hack.router import Reply
from hack.waiting import eventually
from shared import labels

# Fixed, so that the signatures in the fixtures can be checked.
SECRET = "a-master-key-for-these-tests-only"

# For the example runtime. `?hold` blocks until some call to the same pod says `?release`.
CODE = """
import asyncio, os
released, held = asyncio.Event(), []

async def main(request):
    if "release" in request.query:
        released.set()
    if "hold" in request.query:
        held.append(1)
        await released.wait()
    return {"pod": os.environ["HOSTNAME"], "held": len(held), "text": "TEXT"}
"""

NEWDEPLOY = {
    "StrategyType": "execution",
    "ExecutionStrategy": {"ExecutorType": "newdeploy", "MinScale": 1, "MaxScale": 1},
}


class Site(Namespace):
    def __init__(self, node, fission, api, http, recorder):
        super().__init__(api, "default", images.RUNTIME)
        self.node, self.fission, self.release = node, fission, fission.release
        self.http = http
        self.recorder = recorder  # between the router and warmpool, unless `configure` says otherwise
        self.router = ""
        self._fission = self._warmpool = None

    # Installing

    @contextlib.asynccontextmanager
    async def without_fissions_pools(self):
        """A poolmgr call that is passed on to Fission's executor meanwhile gets no answer."""
        theirs = f"executorType=poolmgr,!{labels.POOL}"
        await eventually(lambda: self.list("Deployment", theirs))
        await self.run("kubectl", "scale", "deployment", f"-n={self.name}", f"-l={theirs}", "--replicas=0")

        async def empty():
            return not await self.pods(theirs)

        await eventually(empty)
        yield
        assert await empty()

    async def configure(self, *, secret=SECRET, old_secret="", theirs=None, **values):
        """Fission with its router pointed at warmpool. Without a secret, or before v1.23, nothing signs.

        `theirs` are more values for Fission's chart.
        """
        signed = bool(secret) and self.release.minor >= 23
        values = {
            "signing": {"existingSecret": "fission-internal-auth", "existingSecretNamespace": NAMESPACE}
            if signed
            else {"enabled": False},
            "controller": {"reaperInterval": "1s"},
            "webhook": {"replicas": 1},
            **values,
            "fission": {"forwardUrl": EXECUTOR_URL, **values.get("fission", {})},
        }
        auth = {"secret": secret, "oldSecret": old_secret} if signed else {"enabled": False}
        await self.install_fission({"internalAuth": auth, **(theirs or {})}, self.recorder.url)
        if values != self._warmpool:
            await asyncio.to_thread(self.node.install, values)
            await self.settled("warmpool")
            self.recorder.target = await self.address("warmpool", "warmpool")
            self._warmpool = values

    async def install_fission(self, values, executor_url=EXECUTOR_URL):
        if (values, executor_url) == self._fission:
            return
        await asyncio.to_thread(self.fission.install, values, executor_url=executor_url)
        if self._fission:  # they read the signing key once, and the chart does not roll them for it
            await asyncio.to_thread(self.fission.restart, "router", "executor", "storagesvc")
        await self.settled(NAMESPACE)
        self.router = f"http://{await self.address('router', NAMESPACE)}"
        self._fission = values, executor_url

    async def uninstall(self):
        await self.run(
            "helm", "uninstall", "warmpool", "--namespace=warmpool", "--ignore-not-found", "--wait"
        )
        self._warmpool = None

    async def settled(self, namespace):
        """Waits out a roll: the pods, kube-proxy's rules for them, and Fission's webhook certificate."""

        async def steady():
            pods = await self.api.list("Pod", namespace, fields="status.phase!=Succeeded")
            assert not (unready := [pod["metadata"]["name"] for pod in pods if not is_ready(pod)]), unready
            rules = await self.run("iptables-save", "-t", "nat")
            targets = re.findall(rf'"{namespace}/.* --to-destination ([\d.]+)', rules)
            assert set(targets) <= {pod["status"]["podIP"] for pod in pods}
            try:
                return await self.api.create(manifests.environment("probe", self.name, "probe"), dryRun="All")
            except ApiError as error:
                raise AssertionError(error) from None

        await eventually(steady, 240, interval=0.5)

    @contextlib.asynccontextmanager
    async def no_controllers(self):
        async def scale(replicas):
            async def scaled():
                pods = await self.api.list("Pod", "warmpool", labels="app.kubernetes.io/component=controller")
                return len(pods) == replicas

            await self.api.patch(
                "Deployment", "warmpool-controller", "warmpool", {"spec": {"replicas": replicas}}
            )
            await eventually(scaled, 120)
            await self.settled("warmpool")

        await scale(0)
        try:
            yield
        finally:
            await scale(2)

    async def address(self, service, namespace):
        return (await self.api.get("Service", service, namespace))["spec"]["clusterIP"]

    async def run(self, *command, **options):
        return await asyncio.to_thread(self.node.run, *command, **options)

    async def cli(self, *arguments, **env):
        return await asyncio.to_thread(self.fission.cli, *arguments, env=env)

    # Functions

    async def pool(self, name="example", **spec):
        # Only its own user and root can read what Fission's fetcher writes, and our example is not root.
        runtime = {"podspec": {"containers": [], "securityContext": {"runAsUser": 10001}}}
        spec = {"image": self.image, "poolsize": 1, "terminationGracePeriod": 1, "runtime": runtime} | spec
        await self.api.apply(manifests.environment(name, self.name, **spec))
        return name

    async def package(self, name, env, code):
        """With a status, as the CLI makes it. Fission v1.18 would wait for ever to build one without."""
        manifest = manifests.package(name, self.name, env, code)
        return await self.api.create(manifest | {"status": {"buildstatus": "none"}})

    async def deploy(self, env="example", code=CODE, name="", **spec):
        """A Function behind an HTTP trigger of its name, which is returned once the router knows it."""
        name = name or f"fn-{secrets.token_hex(3)}"
        await self.function(name, env, code, **spec)
        await self.route(name)
        return name

    async def update(self, name, code):
        """The two edits that `fission function update` makes."""
        package = await self.patch("Package", name, {"spec": {"deployment": manifests.literal(code)}})
        reference = {"resourceversion": package["metadata"]["resourceVersion"]}
        await self.patch("Function", name, {"spec": {"package": {"packageref": reference}}})

    async def route(self, name, **reference):
        """With an `alias` or a `version`, the trigger has that name."""

        async def finalized():  # adding the finalizer also fills in defaults, which makes a new generation
            return self.release.minor < 25 or "finalizers" in (await self.get("Function", name))["metadata"]

        await eventually(finalized)
        target, name = {"type": "name", "name": name, **reference}, next(iter(reference.values()), name)
        spec = {"relativeurl": f"/{name}", "methods": ["GET"], "functionref": target}
        await self.create("HTTPTrigger", name, spec=spec)

        async def routed():  # the wrong method shows a route without calling its function
            with contextlib.suppress(aiohttp.ClientConnectorError):  # a new router is not yet in its Service
                async with self.http.put(f"{self.router}/{name}") as reply:
                    return reply.status == 405

        await eventually(routed, interval=0.2)

    async def send(self, path):
        async with self.http.get(f"{self.router}/{path}") as reply:
            return Reply(reply.status, await reply.text(), reply.headers, self.router)

    async def call(self, path):
        reply = await self.send(path)
        assert reply.status == 200, reply.text
        return reply.json()

    async def ours(self, function):
        return await self.pods(labels.POOL, functionName=function)

    async def holding(self, function, count):
        """Waits until that many of its calls are blocked in our pods. Returns how many are in each."""

        async def reached():
            held = [(await self.ask(pod, "") or {}).get("held", 0) for pod in await self.ours(function)]
            assert sum(held) == count, held
            return held

        return await eventually(reached, interval=0.2)

    async def ask(self, pod, query):
        """Calls a pod directly. None if it has no function yet."""
        with contextlib.suppress(aiohttp.ClientError, json.JSONDecodeError):
            async with self.http.get(f"http://{pod['status']['podIP']}:8888/?{query}") as reply:
                return json.loads(await reply.text())
        return None

    async def let_go(self, function):
        for pod in await self.ours(function):
            await self.ask(pod, "release")

    async def gone(self, pod, timeout=120):
        async def deleted():
            return not await self.find("Pod", pod)

        await eventually(deleted, timeout, what=f"the end of pod {pod}", interval=0.3)

    @contextlib.asynccontextmanager
    async def diverted(self, source, port, recorder):
        """Sends a pod's new connections to that port through a recorder, by the node's own firewall."""
        rule = f"PREROUTING -t nat -p tcp -s {source} --dport {port} -j DNAT --to {recorder.url[7:]}".split()
        await self.run("iptables", "-I", *rule)
        try:
            yield
        finally:
            await self.run("iptables", "-D", *rule)
