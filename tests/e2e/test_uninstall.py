"""What is left after each way of removing the release."""

import json

from hack.waiting import eventually
from tests.e2e.release import FUNCTIONS, HOME, WHO

# Events expire by themselves.
NOT_COUNTED = {"events", "events.events.k8s.io", "componentstatuses", "namespaces", "nodes"}


async def leftovers(release):
    """Every object of any kind that mentions warmpool, in the namespaces that these tests give it."""
    kinds = set((await release.run("kubectl api-resources --verbs=list --output=name")).split())
    kinds = ",".join(kind for kind in kinds - NOT_COUNTED if not kind.endswith("fission.io"))
    items = json.loads(await release.run(f"kubectl get {kinds} --all-namespaces --output=json"))["items"]
    return sorted(
        f"{item['kind']} {metadata.get('namespace', '')}/{metadata['name']}"
        for item in items
        if (metadata := item["metadata"]).get("namespace", "") in ("", HOME, FUNCTIONS, "short-lived")
        and "warmpool" in json.dumps([metadata["name"], metadata.get("labels")])
    )


async def nothing_is_left(release):
    async def check():
        assert await leftovers(release) == []
        return True

    await eventually(check, 30, interval=1)  # for the garbage collector


async def busy(release):
    """A pool, and a specialized pod with a grace period that nobody would wait for."""
    await release.space.environment(terminationGracePeriod=3600)
    function = await release.space.function(code=WHO, idletimeout=900)
    name = await release.router.answer(function)
    await eventually(lambda: release.space.pods(functionName="hello"))
    await release.space.warm("python", 2)
    return function, name


async def test_keeping_the_pods_lets_a_later_install_adopt_them(release):
    await release.install(uninstall={"keepPods": True})
    function, name = await busy(release)
    await release.uninstall()
    assert not await release.api.list("MutatingWebhookConfiguration")
    assert len(await release.space.idle()) == 2
    assert await release.space.find("NetworkPolicy", "warmpool-pools")

    await release.install()
    assert await release.router.answer(function) == name
    assert await release.router.answer(await release.space.function("new", code=WHO)) != name


async def test_the_cleanup_command_does_the_same_where_no_hook_runs(release, space):
    await busy(release)
    await release.uninstall("--no-hooks")
    assert len(await space.pods()) == 3
    for _ in range(2):
        await release.run(f"warmpool cleanup --namespace={HOME} --all-namespaces --grace-period=1")
    await nothing_is_left(release)


async def test_helm_uninstall_leaves_only_fissions_objects(release):
    await release.namespace("short-lived")
    await release.install(
        namespaces=[FUNCTIONS, "short-lived"],
        fission={"functionServices": True},
        uninstall={"gracePeriodSeconds": 2},
    )
    await busy(release)
    await eventually(lambda: release.space.list("Service", "warmpool/service"))
    await release.run("kubectl delete namespace short-lived")  # with our Roles in it
    before = {item.split()[0] for item in await leftovers(release)}
    assert before >= {"Pod", "Deployment", "Secret", "Lease", "Role", "MutatingWebhookConfiguration"}
    assert await release.space.find("NetworkPolicy", "warmpool-pools")

    await release.uninstall()
    assert not await release.space.pods(terminating=True)
    await nothing_is_left(release)
    assert await release.space.find("Function", "hello")
