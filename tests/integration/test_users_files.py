"""Environments and patches as users write them, on the real API server."""

import asyncio
import contextlib
import json
import random
import sys

import pytest

from controller.leader.pool.template import pod_template
from controller.records import Environment
from controller.settings import Settings
from hack import manifests
from hack.api import ApiError
from hack.local.node import SIMULATED_IMAGE
from hack.waiting import eventually
from shared import labels
from shared.podspec.merge import merge, merge_container
from shared.wire import Malformed
from tests.integration.controller.helpers import deployment, refusal

SEED, ENVIRONMENTS = 1, 16

# Pieces of a pod, by what they need of each other. Each goes to the Environment, to the patch, or nowhere.
MOUNT = {"volumeMounts": [{"name": "notes", "mountPath": "/notes"}]}
VOLUME = {"volumes": [{"name": "notes", "emptyDir": {}}]}
CLAIM = {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}
HANDLER = {"livenessProbe": {"tcpSocket": {"port": 8888}}}
LARGE = {"resources": {"limits": {"memory": "2Gi"}}}
RESOLVER = {"dnsConfig": {"nameservers": ["127.0.0.53"]}}
SIDECAR = {"containers": [{"name": "side", "image": SIMULATED_IMAGE}]}
NEEDS = [
    (MOUNT, VOLUME),
    ({"resources": {"claims": [{"name": "gpu"}]}}, CLAIM),
    ({"livenessProbe": {"periodSeconds": 7}}, HANDLER),
    ({"resources": {"requests": {"memory": "1Gi"}}}, LARGE),
    ({"dnsPolicy": "None"}, RESOLVER),
    ({"containers": [{"name": "side", "resources": {"limits": {"cpu": "1"}}}]}, SIDECAR),
]
WRONG = [
    {"priorityClassName": "unknown"},
    {"runtimeClassName": "unknown"},
    {"imagePullPolicy": "Sometimes"},
    {"hostname": "Not A Name"},
    {"resources": {"limits": {"cpu": "-1"}}},
]


def harmless(owner):
    return [
        {"initContainers": [{"name": owner, "image": SIMULATED_IMAGE}]},
        {"env": [{"name": owner, "value": "1"}]},
        {"tolerations": [{"key": owner, "operator": "Exists"}]},
        {"imagePullSecrets": [{"name": owner}]},
        {"nodeSelector": {"kubernetes.io/os": "linux"}},
        {"terminationGracePeriodSeconds": len(owner)},
        {"activeDeadlineSeconds": 9000},
        {"restartPolicy": "OnFailure"},
        {"priorityClassName": "system-node-critical"},
    ]


def is_containers(piece):
    return bool(piece.keys() & {"volumeMounts", "resources", "livenessProbe", "env", "imagePullPolicy"})


def podspec_of(pieces, runtime):
    podspec = {}
    for piece in pieces:
        podspec = merge(
            podspec, {"containers": [{"name": runtime, **piece}]} if is_containers(piece) else piece
        )
    return podspec


def generate(chance, name, namespace):
    pieces = chance.sample(harmless("mine"), 3) + chance.sample(WRONG, chance.random() < 0.15)
    for needy, needed in chance.sample(NEEDS, 2):
        pieces += [needy, needed] if chance.random() < 0.6 else [needy]
    container, rest = {}, []
    for piece in pieces:
        if is_containers(piece) and chance.random() < 0.7:
            container = merge_container(container, piece)
        else:
            rest.append(piece)
    runtime = {"container": container, "podspec": podspec_of(rest, name)}
    resources = {"limits": {"memory": "256Mi"}}
    return manifests.environment(
        name, namespace, SIMULATED_IMAGE, poolsize=1, runtime=runtime, resources=resources
    )


async def preview(space, path, *flags):
    """The Environments that `preview --server` passes, and its standard error."""
    command = [
        "-m",
        "warmpool",
        "preview",
        "--server",
        f"--kubeconfig={space.cluster.kubeconfig}",
        "-o",
        "json",
    ]
    process = await asyncio.create_subprocess_exec(
        sys.executable, *command, "-f", path, *flags, stdout=-1, stderr=-1, env={}
    )
    out, err = (stream.decode() for stream in await process.communicate())
    results = json.loads("[" + out.replace("\n}\n{", "\n},{") + "]")
    assert process.returncode in (0, 1) and "Traceback" not in err, err
    return {result["environment"].partition("/")[2] for result in results}, err


async def final_spec(space, environment):
    """What admission makes of the base pod, with no Deployment in the way. None if that is refused."""
    try:
        pod = pod_template(Environment.parse(environment), Settings())
        pod["metadata"] |= {"generateName": "base-", "namespace": space.name}
        return (await space.api.create({"kind": "Pod", **pod}, dryRun="All"))["spec"]
    except (ApiError, Malformed):
        return None


@pytest.mark.parametrize("needs", [slice(0), slice(0, 6, 2), slice(1, 6, 2)], ids=["none", "even", "odd"])
async def test_an_environment_and_a_patch_get_their_pod_or_are_refused_by_preview(space, tmp_path, needs):
    chance = random.Random(f"{SEED} {needs}")
    given = [needed for _, needed in NEEDS[needs]]
    patch = podspec_of(given and given + chance.sample(harmless("theirs"), 4), "$runtime")
    (tmp_path / "patch").write_text(json.dumps(patch))
    flag = f"--pod-spec-patch={tmp_path}/patch"
    written = {f"e{n}": generate(chance, f"e{n}", space.name) for n in range(ENVIRONMENTS)}
    (tmp_path / "all").write_text(json.dumps({"kind": "List", "items": list(written.values())}))
    await space.create("ServiceAccount", "warmpool-fetcher", imagePullSecrets=[{"name": "accounts"}])
    controller, _ = await asyncio.gather(space.controller(flag), space.cluster.webhook.start(flag))

    passed, errors = await preview(space, tmp_path / "all", flag)
    errors = "\n".join(line for line in errors.splitlines() if ": warning: " not in line)
    assert 3 <= len(passed) <= ENVIRONMENTS - 3, errors
    stored = {name: await space.api.create(environment) for name, environment in written.items()}
    for name, environment in stored.items():
        expected = await final_spec(space, environment)
        assert (name in passed) == bool(expected) == (f"/{name}: " not in errors), (environment, errors)
        if expected:
            [pod] = await eventually(lambda name=name: space.pods(environmentName=name))
            assert pod["spec"] | {"nodeName": ""} == expected | {"nodeName": ""}
        else:
            refused = await refusal(controller.get(await space.function(name, name)))
            assert refused.status == 422 and not await space.pods(environmentName=name)


async def test_hooks_may_sleep_for_a_grace_period_that_only_admission_sets(space, tmp_path):
    """In a mesh, where admission also adds settings that an Environment may not have."""
    hook = {"lifecycle": {"preStop": {"sleep": {"seconds": 120}}}}
    podspec = {"terminationGracePeriodSeconds": 300, "containers": [SIDECAR["containers"][0] | hook]}
    runtime = {"container": hook, "podspec": podspec}
    environment = manifests.environment("e", space.name, SIMULATED_IMAGE, poolsize=1, runtime=runtime)
    (tmp_path / "file").write_text(json.dumps(environment))
    await asyncio.gather(space.controller("--enable-istio"), space.cluster.webhook.start("--enable-istio"))
    passed, errors = await preview(space, tmp_path / "file", "--enable-istio")
    assert passed == {"e"}, errors
    await space.api.create(environment)
    [pod] = await eventually(lambda: space.pods(environmentName="e"))
    hooks = {item["name"]: item.get("lifecycle") for item in pod["spec"]["containers"]}
    assert hooks["e"] == hooks["side"] == hook["lifecycle"]


async def test_callers_are_told_what_the_api_server_refuses_and_are_served_once_it_is_mended(space):
    controller = await space.controller()
    await space.environment("lots", resources={"limits": {"cpu": "lots"}})
    await space.environment("gold", runtime={"podspec": {"priorityClassName": "gold"}})
    for name, cause in (("lots", "spec.resources.limits.cpu"), ("gold", "no PriorityClass with name gold")):
        function = await space.function(name, name)
        refused = await refusal(controller.get(function))
        assert refused.status == 422 and cause in refused.text
    await space.patch("Environment", "gold", {"spec": {"runtime": {"podspec": None}}})
    await space.warm("gold", 2)
    assert (await controller.call(function)).status == 200


async def test_a_misplaced_field_and_an_overriding_patch_reach_an_event_and_the_status(space, tmp_path):
    patch = {"containers": [{"name": "$runtime", "resources": {"limits": {"cpu": "1"}}}]}
    (tmp_path / "patch").write_text(json.dumps(patch))
    controller = await space.controller(f"--pod-spec-patch={tmp_path}/patch")
    await space.environment(podspec={"hostname": "h"}, resources={"limits": {"cpu": "2"}})
    [event] = await eventually(lambda: space.events("IgnoredSetting"))
    [pool] = (await controller.read("/v2/status")).json()["pools"]
    misplaced, overridden = pool["ignored"]
    assert event["message"] == f"{misplaced}; {overridden}"
    assert "it belongs in `spec.runtime`" in misplaced and "the operator's patch sets 1" in overridden


async def test_preview_takes_the_installed_controllers_flags_and_patch(space, tmp_path):
    (tmp_path / "patch").write_text(json.dumps(VOLUME))
    await space.cluster.webhook.start(f"--pod-spec-patch={tmp_path}/patch")
    tags = {"app.kubernetes.io/name": "warmpool", "app.kubernetes.io/component": "controller"}
    flags = ["--pod-spec-patch=/patch", f"--namespaces={space.name}", "--auth-secret-name=signing"]
    template = {
        "metadata": {"labels": tags, "annotations": {"warmpool/pod-spec-patch": json.dumps(VOLUME)}},
        "spec": {"containers": [{"name": "controller", "image": "warmpool", "args": flags}]},
    }
    spec = {"replicas": 0, "selector": {"matchLabels": tags}, "template": template}
    await space.create("ServiceAccount", "warmpool-fetcher")
    await space.create("Deployment", "warmpool-controller", metadata={"labels": tags}, spec=spec)
    secret = {"envFrom": [{"secretRef": {"name": "signing"}}]}
    items = [
        manifests.environment("mounts", space.name, "i", runtime={"container": MOUNT}),
        manifests.environment("reads", space.name, "i", runtime={"container": secret}),
        manifests.environment("Capital", space.name, "i"),
        manifests.environment("elsewhere", "default", "i"),
    ]
    (tmp_path / "all").write_text(json.dumps({"kind": "List", "items": items}))
    try:
        passed, errors = await preview(space, tmp_path / "all")
    finally:
        await space.delete("Deployment", "warmpool-controller")
    reads, elsewhere, capital = errors.splitlines()
    assert passed == {"mounts"} and not await space.pods(labels.POOL)
    assert "platform's keys" in reads and "metadata.name" in capital and "does not watch" in elsewhere


async def test_a_policy_on_deployments_sees_the_podspec_and_if_need_be_the_patch(space, tmp_path):
    rule = {"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"], "operations": ["*"]}
    here = {"matchLabels": {"kubernetes.io/metadata.name": space.name}}
    context = "object.spec.template.spec.securityContext"
    objects = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
            "validations": [
                {"expression": f"object == null || has({context}.runAsUser) && has({context}.fsGroup)"}
            ],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": space.name, "validationActions": ["Deny"]},
    }
    (tmp_path / "patch").write_text("securityContext: {fsGroup: 2}")
    flag, own = f"--pod-spec-patch={tmp_path}/patch", {"podspec": {"securityContext": {"runAsUser": 1}}}
    (tmp_path / "file").write_text(json.dumps(manifests.environment("e", space.name, "i", runtime=own)))

    async def enforced():
        return "ValidatingAdmissionPolicy" in (await preview(space, tmp_path / "file"))[1]

    async with contextlib.AsyncExitStack() as stack:
        for kind, spec in objects.items():
            policy = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "spec": spec}
            await space.api.create(policy | {"metadata": {"name": space.name}})
            stack.push_async_callback(space.api.delete, kind, space.name)
        await eventually(enforced)
        await asyncio.gather(space.controller(flag), space.cluster.webhook.start(flag))
        assert (await preview(space, tmp_path / "file", flag))[0] == {"e"}
        await space.environment(runtime=own)
        template = (await deployment(space))["spec"]["template"]
        assert template["spec"]["securityContext"] == {"runAsUser": 1, "fsGroup": 2}
