"""The migration guide, there and back, beside Fission's own executor."""

import asyncio
import collections
import contextlib
import copy
import functools
import re

import aiohttp
import pytest
import yaml

from hack.fission import NAMESPACE
from hack.waiting import consistently, eventually
from shared import labels
from shared.errors import UserError
from tests.compat import guide
from tests.compat.recorder import Recorder, keep
from tests.compat.site import NEWDEPLOY, SECRET

OURS, STOCK, OTHER = "warmpool", "poolmgr", "newdeploy"  # how their pods' names begin
UNANSWERED = ("--proto=tcp", "--state=SYN_SENT")


class Traffic:
    """Calls each function about ten times a second, on a new connection and with no retry."""

    def __init__(self, site):
        self._site = site
        self.pods = {}  # that last answered each function
        self.answered = collections.Counter()
        self.failures = []
        self.refused = 0

    @contextlib.asynccontextmanager
    async def to(self, *functions):
        tasks = [asyncio.create_task(self._call(function)) for function in functions]
        try:
            yield self
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    @contextlib.asynccontextmanager
    async def router_restarting(self):
        """Fission's router stops listening before its Service knows, whatever executor it calls."""
        assert not self.failures
        yield
        await self._site.settled(NAMESPACE)
        await self._progress()
        # For two minutes the kernel remembers an unanswered connection to the old pod, and would send a
        # new one from the same port there too.
        if await self._site.run("conntrack", "--dump", *UNANSWERED):
            print(await self._site.run("conntrack", "--delete", *UNANSWERED))
        others = [item for item in self.failures if not isinstance(item[1], aiohttp.ClientConnectionError)]
        self.refused += len(self.failures) - len(others)
        self.failures = others

    async def served(self, **makers):
        """Waits until each function is answered by that maker's pods, and sees that it stays so."""

        def check():
            now = {function: pod.partition("-")[0] for function, pod in self.pods.items()}
            assert now == makers
            return True

        await eventually(check, 120)
        await consistently(check, 6)
        await self._progress()
        assert not self.failures

    async def _progress(self):
        before = self.answered.copy()
        await eventually(lambda: all(self.answered[function] > count for function, count in before.items()))

    async def _call(self, function):
        while True:
            try:
                self.pods[function] = (await self._site.call(function))["pod"]
                self.answered[function] += 1
            except (AssertionError, aiohttp.ClientError, TimeoutError) as error:
                self.failures.append((function, error))
            await asyncio.sleep(0.1)


async def our_pods(site):
    return {pod["metadata"]["name"] for pod in await site.pods(labels.POOL)}


async def starts_cold(site):
    """Whose pod a new function gets."""
    function = await site.deploy(idletimeout=900)
    pod = (await site.call(function))["pod"]
    await eventually(lambda: site.pods(functionName=function))
    return pod.partition("-")[0]


@pytest.fixture
async def team(site):
    """Fission alone, with a second namespace, and with its signing Secret renamed if its chart can."""
    await site.uninstall()
    for name in (NAMESPACE, guide.TEAM):
        await site.api.apply({"kind": "Namespace", "metadata": {"name": name}})
    values = {"executor": {"adoptExistingResources": True}, "additionalFissionNamespaces": [guide.TEAM]}
    if "internalAuth.existingSecret" in (site.release.chart / "templates/_helpers.tpl").read_text():
        values["internalAuth"] = {"existingSecret": "renamed"}
        for name in (NAMESPACE, guide.TEAM, site.name):
            metadata = {"name": "renamed", "namespace": name}
            await site.api.apply({"kind": "Secret", "metadata": metadata, "stringData": {"secret": SECRET}})
    await site.install_fission(values)
    team = copy.copy(site)
    team.name = guide.TEAM
    yield team
    for kind in ("HTTPTrigger", "Function", "Package", "Environment"):
        await site.api.delete_all(kind, team.name)

    async def finalized():  # while the executor still watches this namespace
        return not await team.list("Function")

    await eventually(finalized)


async def fissions_pools(site):
    pools = await site.api.list(
        "Deployment", labels="executorType=poolmgr,managed=true,environmentName=example"
    )
    return {pool["metadata"]["namespace"]: pool["spec"]["replicas"] for pool in pools}


@pytest.mark.since(20)  # for newdeploy on this Kubernetes
async def test_the_guide_moves_functions_and_moves_them_back(site, team, tmp_path):
    if site.release.minor < 25:
        await let_the_executor_adopt_services(site)
    await site.pool(poolsize=2)
    await team.pool(poolsize=1)
    full = {site.name: 2, team.name: 1}
    await team.deploy(name="hello", requestsPerPod=10)
    await site.deploy(name="other", requestsPerPod=10)
    await site.deploy(name="steady", InvokeStrategy=NEWDEPLOY)
    follow = functools.partial(guide.follow, site, tmp_path)

    async with Traffic(site).to("hello", "other", "steady") as traffic:
        await traffic.served(hello=STOCK, other=STOCK, steady=OTHER)
        await follow("Check your Environments")
        await follow("Write the values")
        adapt(tmp_path / "warmpool.yaml", site.release.minor)
        await follow("Install warmpool")
        async with traffic.router_restarting():
            await follow("Point the router at warmpool")
        await traffic.served(hello=STOCK, other=STOCK, steady=OTHER)
        assert await starts_cold(site) == STOCK

        await follow("Move one function")
        await traffic.served(hello=OURS, other=STOCK, steady=OTHER)
        with pytest.raises(UserError, match="1 check failed: forwarded") as refused:
            await follow("Empty Fission's pools")
        assert "Environment default/example still needs" in str(refused.value)
        assert "Environment team/" not in str(refused.value)
        assert await fissions_pools(site) == full
        await follow("Move the rest")
        await traffic.served(hello=OURS, other=OURS, steady=OTHER)
        assert await starts_cold(site) == OURS

        await site.warm("example", 2)
        pods = await our_pods(site)
        await asyncio.to_thread(site.fission.restart, "executor")
        await site.settled(NAMESPACE)
        await follow("Empty Fission's pools")
        assert await fissions_pools(site) == dict.fromkeys(full, 0)

        async def alone():
            assert not await team.pods("managed")
            left = await site.pods(executorType="poolmgr")
            assert {pod["metadata"]["name"] for pod in left} == pods
            return not [pod for pod in left if labels.INSTANCE_ID in pod["metadata"]["annotations"]]

        await eventually(alone)
        await traffic.served(hello=OURS, other=OURS, steady=OTHER)
        assert await alone()

        await follow("Refill Fission's pools")
        assert await fissions_pools(site) == full
        await follow("Hand the functions back")
        await traffic.served(hello=STOCK, other=STOCK, steady=OTHER)
        async with traffic.router_restarting():
            await follow("Point the router back")
        await follow("Uninstall warmpool")
        await traffic.served(hello=STOCK, other=STOCK, steady=OTHER)
        assert await starts_cold(site) == STOCK

    assert not await site.pods(labels.POOL, terminating=True)
    assert not await site.list("Deployment", labels.POOL) + await site.list("Service", labels.SERVICE)
    print(f"Answered: {dict(traffic.answered)}. Refused by a restarting router: {traffic.refused}")


async def let_the_executor_adopt_services(site):
    """Its chart lacks this right, so that a restart deletes newdeploy's pods, with or without warmpool."""
    await site.run("kubectl", "create", "role", "adopt", "--verb=update", "--resource=services")
    account = f"--serviceaccount={NAMESPACE}:fission-executor"
    await site.run("kubectl", "create", "rolebinding", "adopt", "--role=adopt", account)


def adapt(file, minor):
    """The guide's table for older releases."""
    values = yaml.safe_load(file.read_text())
    if minor < 27:
        values["signing"]["storageKeyScope"] = "cluster"
    if minor < 26:
        values["fission"]["functionServices"] = False
    if minor < 23:
        values["signing"] = {"enabled": False}
    file.write_text(yaml.safe_dump(values))


async def test_the_patch_and_the_post_renderer_change_only_the_routers_url(site, tmp_path):
    chart = await site.run(
        "helm", "template", "other", site.release.chart, "--namespace=my-faas", "--set=analytics=false"
    )
    (tmp_path / "fission.yaml").write_text(chart)
    (url,) = re.findall(r'http://executor\.my-faas[^"]*', chart)

    (script,) = re.findall(r'args: \["(.*)"\]', guide.blocks("Point the router at warmpool"))
    rendered = await site.run("sed", script, tmp_path / "fission.yaml")
    assert rendered == chart.replace("http://executor.my-faas", "http://warmpool.warmpool")

    async def build(patch):
        (tmp_path / "kustomization.yaml").write_text(f"resources: [fission.yaml]\n{patch}")
        return await site.run("kubectl", "kustomize", tmp_path)

    patch = guide.blocks("With Argo CD", "yaml")
    right, wrong = patch, patch.replace("args/4", "args/2").replace("args/5", "args/3")
    if site.release.minor < 23:
        right, wrong = wrong, right
    plain = await build("")
    assert plain.count(url) == 1
    assert await build(right) == plain.replace(url, "http://warmpool.warmpool")
    with pytest.raises(UserError, match="test"):
        await build(wrong)


async def test_the_stock_executor_deletes_its_own_pods_and_never_ours(site):
    """Our controllers are stopped, so that whatever is deleted is Fission's doing."""
    await site.configure()
    # An executor that adopts its orphans deletes none, and after v1.27 that is the default.
    values = {"internalAuth": {"secret": SECRET}, "executor": {"adoptExistingResources": False}}
    await site.install_fission(values, site.recorder.url)
    await site.pool()
    await site.api.apply({"kind": "Secret", "metadata": {"name": "shared", "namespace": site.name}})
    theirs = {"annotations": {labels.SERVE: "false"}}
    ours = await site.deploy(secrets=["shared"])
    reader = await site.deploy(name="reader", secrets=["shared"], **theirs)
    updated, orphaned = await site.deploy(**theirs), await site.deploy(**theirs)

    (executor,) = await site.api.list("Pod", NAMESPACE, labels="svc=executor")
    async with Recorder() as recorder, site.diverted(executor["status"]["podIP"], 8000, recorder):
        pods = {reader: (await site.call(reader))["pod"]}
    keep(site.release, "executor-specialize", recorder.seen("/specialize"))
    pods |= {function: (await site.call(function))["pod"] for function in (ours, updated, orphaned)}
    assert [pod.partition("-")[0] for pod in pods.values()] == [STOCK, OURS, STOCK, STOCK]
    await site.holding(ours, 0)
    await site.warm("example", 1)

    async with site.no_controllers():
        before = await our_pods(site)
        await site.patch("Secret", "shared", {"stringData": {"pod": pods[ours]}})
        await site.gone(pods[reader])
        for function in (ours, updated):
            await site.patch("Function", function, {"spec": {"requestsPerPod": 2}})
        if site.release.minor >= 25:
            await site.gone(pods[updated])
        await asyncio.to_thread(site.fission.restart, "executor")
        await site.gone(pods[orphaned])

        async def untouched():
            return await our_pods(site) == before

        await consistently(untouched, 5)
    await site.settled(NAMESPACE)
