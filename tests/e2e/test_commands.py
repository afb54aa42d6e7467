"""The commands, with only a kubeconfig: they reach the controller and the function through the kubelet."""

import json
import signal

import yaml

from hack.waiting import eventually
from tests.command import Warmpool, finish
from tests.e2e.release import FUNCTIONS, HOME, WHO

REVERSE = "async def main(request):\n    return (await request.content.read())[::-1]\n"


async def function(warmpool, name):
    return (await warmpool("explain", name, "-o", "json")).json()


async def test_all_four_commands_work_with_only_a_kubeconfig(release, space):
    warmpool = Warmpool(KUBECONFIG=release.node.kubeconfig)
    await space.environment(poolsize=1)
    await space.function("who", code=WHO, functionTimeout=600)
    await space.function("reverse", code=REVERSE)

    pod = (await warmpool("invoke", "who")).out
    assert await space.find("Pod", pod)
    large = bytes(range(256)) * 12_000
    reversed_ = await warmpool("invoke", "reverse", "-d", "@-", stdin=large)
    assert (reversed_.status, reversed_.err) == (0, "") and reversed_.raw == large[::-1]

    row = (await warmpool("status")).row("who")
    assert (row["PODS"], row["LEASES"], row["COLD-STARTS"], row["STATE"]) == ("1", "0", "1", "warm")
    assert (await warmpool("explain", "who")).row(pod)["LOADING"].endswith("s")
    checks = (await warmpool("doctor", "-o", "json")).json()["checks"]
    (doubt,) = [check["message"] for check in checks if check["result"] != "ok"]
    assert len(checks) == 18 and doubt.startswith("no pod matches networkPolicy.callers")

    async def leases():
        return (await function(warmpool, "who"))["pods"][0]["leases"]

    async with warmpool.start("invoke", "who", "--path=/?sleep=600") as process:
        await eventually(leases)
        process.send_signal(signal.SIGINT)
        done = await finish(process)
    assert (done.status, done.err, await leases()) == (130, "", 0)


async def test_a_real_kubelet_s_obstacle_is_explained_and_an_abandoned_call_stops_waiting(release, space):
    warmpool = Warmpool(KUBECONFIG=release.node.kubeconfig)
    await space.environment("huge", poolsize=1, resources={"requests": {"cpu": "1000"}})
    await space.function("stuck", "huge")

    async def waiting(count):
        stuck = await function(warmpool, "stuck")
        return stuck["waiting"] == count and stuck["blocker"] and stuck["blocker"]["cause"] == "scheduling"

    await eventually(lambda: waiting(0))
    assert "Insufficient cpu" in (await warmpool("explain", "stuck")).out
    async with warmpool.start("invoke", "stuck") as process:
        await eventually(lambda: waiting(1))
        process.send_signal(signal.SIGINT)
        assert (await finish(process)).status == 130
    await eventually(lambda: waiting(0))

    doctor = await warmpool("doctor", "-o", "json")
    assert doctor.cause == "1 check failed: functions"
    assert "Insufficient cpu" in json.loads(doctor.raw)["checks"][-1]["message"]


async def test_the_rights_in_the_manual_are_enough_and_a_missing_one_is_named(release, space, tmp_path):
    await space.environment(poolsize=1)
    await space.function()
    account = {"kind": "ServiceAccount", "name": "laptop", "namespace": FUNCTIONS}
    await release.api.apply({"kind": account["kind"], "metadata": {"name": "laptop", "namespace": FUNCTIONS}})
    config = yaml.safe_load(release.node.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": (await release.run("kubectl create token laptop")).strip()}
    (kubeconfig := tmp_path / "config").write_text(yaml.safe_dump(config))
    warmpool = Warmpool(KUBECONFIG=kubeconfig)

    async def grant(namespace, *rules):
        metadata = {"name": "laptop", "namespace": namespace}
        binding = {"roleRef": {"kind": "Role", "name": "laptop"}, "subjects": [account]}
        await release.api.apply({"kind": "Role", "metadata": metadata, "rules": rules})
        await release.api.apply({"kind": "RoleBinding", "metadata": metadata, **binding})

    async def says(text, *command):
        async def said():
            done = await warmpool(*command)
            assert text in (done.cause if done.status else done.out)
            return True

        await eventually(said)

    leases = {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["list"]}
    forward = {"apiGroups": [""], "resources": ["pods/portforward"], "verbs": ["get", "create"]}
    key = {"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["warmpool-auth"], "verbs": ["get"]}
    await grant(FUNCTIONS)
    await grant(HOME, leases)
    await says(f"pods/portforward in namespace {HOME}", "status")
    await grant(HOME, leases, forward)
    await says("COLD-STARTS", "status")
    await says("cannot read the signing key", "invoke", "hello")
    await grant(HOME, leases, forward, key)
    await says(f"pods/portforward in namespace {FUNCTIONS}", "invoke", "hello")
    await grant(FUNCTIONS, forward)
    await says("Hello, world!", "invoke", "hello")
    assert [pod["leases"] for pod in (await function(warmpool, "hello"))["pods"]] == [0]
