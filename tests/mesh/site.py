"""Fission's router, two controllers and the pools in a mesh with strict mutual TLS."""

import asyncio
import contextlib
import json

from hack import istio
from hack.waiting import eventually
from shared import labels
from tests.compat.site import SECRET, Site

CONTROLLERS = "app.kubernetes.io/component=controller"
VALUES = {
    "istio": {"enabled": True, "inject": True, "callerNamespaces": ["fission"]},
    "signing": {"existingSecret": "fission-internal-auth", "existingSecretNamespace": "fission"},
    "controller": {"podAnnotations": {"proxy.istio.io/config": "concurrency: 1"}},
    "webhook": {"replicas": 1},
}

# For the example runtime. `?hold` blocks until the test makes a file in the pod.
CODE = """
import asyncio, os, pathlib

async def main(request):
    if "hold" in request.query:
        pathlib.Path("/tmp/held").touch()
        while not os.path.exists("/tmp/released"):
            await asyncio.sleep(0.1)
    secret = pathlib.Path("/secrets/default/login/word")
    return {
        "pod": os.environ["HOSTNAME"],
        "text": "TEXT",
        "secret": secret.read_text() if secret.exists() else "",
        "remote": request.remote,
        "headers": dict(request.headers),
    }
"""


def rule(kind, namespace, spec, name="default"):
    metadata = {"name": name, "namespace": namespace}
    group = "security" if kind == "PeerAuthentication" else "networking"
    return {"apiVersion": f"{group}.istio.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def scope(namespace, *visible):
    """A namespace-wide Sidecar."""
    hosts = [f"{name}/*" for name in (".", istio.NAMESPACE, *visible)]
    return rule("Sidecar", namespace, {"egress": [{"hosts": hosts}]})


class Mesh(Site):
    async def install(self, mesh):
        def fission():
            self.fission.load()
            self.fission.install(
                {"internalAuth": {"secret": SECRET}}, executor_url="http://warmpool.warmpool"
            )

        await asyncio.gather(asyncio.to_thread(mesh.install, self.node), asyncio.to_thread(fission))
        # The tests stand where an ingress would: outside the mesh, at the router's public port.
        entrance = {
            "selector": {"matchLabels": {"svc": "router"}},
            "portLevelMtls": {"8888": {"mode": "PERMISSIVE"}},
        }
        await self.apply(
            rule("PeerAuthentication", istio.NAMESPACE, {"mtls": {"mode": "STRICT"}}),
            rule("PeerAuthentication", "fission", entrance, "router"),
        )
        meshed = {"metadata": {"labels": {"sidecar.istio.io/inject": "true"}}}
        await self.api.patch("Deployment", "router", "fission", {"spec": {"template": meshed}})
        await asyncio.to_thread(self.node.install, VALUES)
        await self.settled("fission")
        self.router = f"http://{await self.address('router', 'fission')}"
        await self.pool(poolsize=2)

    async def apply(self, *rules, verb="apply"):
        await self.run("kubectl", verb, "--filename=-", stdin="\n".join(map(json.dumps, rules)))

    @contextlib.asynccontextmanager
    async def ruled(self, *rules):
        await self.apply(*rules)
        try:
            yield
        finally:
            await self.apply(*rules, verb="delete")

    @contextlib.asynccontextmanager
    async def no_injection(self, namespace):
        await self.run("kubectl", "label", "namespace", namespace, "istio-injection=disabled")
        try:
            yield
        finally:
            await self.run("kubectl", "label", "namespace", namespace, "istio-injection-")

    async def serve(self, env="example", **spec):
        """A Function that stays in one pod."""
        defaults = {"concurrency": 1, "requestsPerPod": 100, "idletimeout": 900, "functionTimeout": 150}
        return await self.deploy(env, CODE, **defaults | spec)

    async def controllers(self):
        """The leader, then the standby."""
        holder = (await self.api.get("Lease", "warmpool", "warmpool"))["spec"]["holderIdentity"]
        pods = await self.api.list("Pod", "warmpool", labels=CONTROLLERS)
        return sorted(pods, key=lambda pod: pod["metadata"]["name"] not in holder)

    async def inside(self, pod, container, *command):
        place = f"--namespace={pod['metadata']['namespace']}", pod["metadata"]["name"]
        return await self.run("kubectl", "exec", *place, f"--container={container}", "--", *command)

    async def doctor(self):
        """Each check's findings, as text."""
        found = {}
        for item in json.loads(await self.run("sh", "-c", "warmpool doctor -o json || true"))["checks"]:
            found[item["check"]] = f"{found.get(item['check'], '')}{item['result']}: {item['message']}\n"
        return found

    async def diagnosed(self, check, words):
        """Waits until the mesh has spread a change, and `doctor` says so."""

        async def says():
            found = await self.doctor()
            assert words in found[check], found
            return found

        return await eventually(says, 90, interval=1)

    async def empty(self):
        for kind in ("HTTPTrigger", "Function", "Package"):
            await self.api.delete_all(kind, self.name)
        for environment in await self.list("Environment"):
            if environment["metadata"]["name"] != "example":
                await self.delete("Environment", environment)
        for pod in await self.pods(f"{labels.POOL},{labels.ENVIRONMENT_NAME}!=example", terminating=True):
            await self.delete("Pod", pod, grace=0)
