"""The controller's base pod, created on the real API server through the real webhook."""

import contextlib
import json
import subprocess

import pytest
from aiohttp import ClientSession

from controller.leader.pool.template import pod_template
from controller.records import Environment
from controller.settings import Settings
from hack import tools
from hack.api import ApiError
from hack.waiting import eventually
from shared.admission import SAFETY_RULES
from shared.podspec.merge import merge
from tests.integration.webhooks import mutating_webhook

HARDENED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}


@pytest.fixture
def configure(space, tmp_path):
    async def configure(patch, *flags):
        (tmp_path / "patch").write_text(json.dumps(patch))
        await space.cluster.webhook.start(f"--pod-spec-patch={tmp_path}/patch", *flags)

    return configure


async def create(space, podspec=None, settings=None, **spec):
    """A dry run. The controller's own check is relaxed, so that the webhook has to refuse."""
    raw = {
        "metadata": {"name": "python", "namespace": space.name, "uid": "u"},
        "spec": {"runtime": {"image": "python", "podspec": podspec}, **spec},
    }
    config = Settings(allow_unsafe=SAFETY_RULES, **(settings or {}))
    pod = pod_template(Environment.parse(raw), config, account="default")
    pod["metadata"] |= {"generateName": "pool-", "namespace": space.name}
    return await space.api.create({"kind": "Pod", **pod}, dryRun="All")


async def created(space, *args, want=lambda pod: True, **spec):
    """Admission plugins read from caches, which lag behind an object that was just made."""

    async def attempt():
        try:
            pod = await create(space, *args, **spec)
        except ApiError as error:
            raise AssertionError(str(error)) from error
        assert want(pod), pod
        return pod

    return await eventually(attempt)


@contextlib.asynccontextmanager
async def cluster_wide(space, kind, name, **fields):
    await space.api.create({"kind": kind, "metadata": {"name": name}, **fields})
    try:
        yield
    finally:
        await space.api.delete(kind, name)


async def test_a_priority_class_brings_its_priority(space, configure):
    await configure({"priorityClassName": space.name}, "--allow-unsafe=systemPriority")
    async with cluster_wide(space, "PriorityClass", space.name, value=77, preemptionPolicy="Never"):
        spec = (await created(space))["spec"]
        assert (spec["priority"], spec["preemptionPolicy"]) == (77, "Never")
        spec = (await created(space, {"priorityClassName": "system-node-critical"}))["spec"]
        assert (spec["priority"], spec["preemptionPolicy"]) == (2000001000, "PreemptLowerPriority")


async def test_a_runtime_class_brings_its_overhead_and_scheduling(space):
    fields = {"overhead": {"podFixed": {"cpu": "250m"}}, "scheduling": {"nodeSelector": {"sandbox": "yes"}}}
    async with cluster_wide(space, "RuntimeClass", space.name, handler="gvisor", **fields):
        spec = (await created(space, {"runtimeClassName": space.name, "nodeSelector": {"a": "b"}}))["spec"]
    assert (spec["overhead"], spec["nodeSelector"]) == ({"cpu": "250m"}, {"a": "b", "sandbox": "yes"})


@pytest.mark.parametrize("field", ["serviceAccountName", "serviceAccount"])
async def test_the_operators_account_is_used_and_only_the_fetcher_has_its_token(space, configure, field):
    await space.create("ServiceAccount", "mine", imagePullSecrets=[{"name": "registry"}])
    await configure({field: "mine"})
    spec = (await created(space))["spec"]
    assert (spec["serviceAccountName"], spec["imagePullSecrets"]) == ("mine", [{"name": "registry"}])
    assert [c["name"] for c in spec["containers"] if "serviceaccount" in str(c["volumeMounts"])] == [
        "fetcher"
    ]


@pytest.mark.parametrize("fetcher", ["builtin", "fission"])
@pytest.mark.parametrize(("before", "after"), [(360, 20), (0, 20), (360, 0)])
async def test_the_prestop_wait_is_that_of_a_pod_made_with_the_new_grace_period(
    space, fetcher, before, after
):
    settings = {"fetcher": fetcher, "fetcher_image": "image"}
    podspec = {"terminationGracePeriodSeconds": after}
    patched = await create(space, podspec, settings, terminationGracePeriod=before)
    assert patched["spec"] == (await create(space, None, settings, terminationGracePeriod=after))["spec"]


async def test_a_lowered_limit_is_valid_although_the_request_was_defaulted_first(space):
    podspec = {"containers": [{"name": "python", "resources": {"limits": {"memory": "64Mi"}}}]}
    pod = await create(space, podspec, resources={"limits": {"memory": "1Gi", "cpu": 1}})
    amounts = {"memory": "64Mi", "cpu": "1"}
    assert pod["spec"]["containers"][0]["resources"] == {"limits": amounts, "requests": amounts}


async def test_a_toleration_takes_the_place_of_the_default_one(space):
    mine = {"key": "node.kubernetes.io/not-ready", "operator": "Exists"}
    tolerations = (await create(space, {"tolerations": [mine]}))["spec"]["tolerations"]
    assert [item for item in tolerations if item["key"] == mine["key"]] == [mine]
    assert len(tolerations) == 2


async def test_changed_choices_stay_valid(space, configure):
    handlers = {"lifecycle": {"preStop": {"exec": {"command": ["drain"]}}}}
    await configure({"containers": [{"name": "fetcher", "readinessProbe": {"tcpSocket": {"port": 8000}}}]})
    podspec = {
        "containers": [{"name": "python", **handlers}],
        "volumes": [{"name": "userfunc", "persistentVolumeClaim": {"claimName": "code"}}],
    }
    spec = (await create(space, podspec))["spec"]
    assert spec["containers"][0]["lifecycle"] == handlers["lifecycle"]
    assert spec["volumes"][0] == podspec["volumes"][0]
    assert "httpGet" not in spec["containers"][1]["readinessProbe"]


async def test_an_unsafe_podspec_is_refused_by_name_unless_the_rule_is_relaxed(space, configure):
    with pytest.raises(ApiError, match=r"403: .*runtime\.podspec\.hostIPC is not allowed"):
        await create(space, {"hostIPC": True})
    await configure({}, "--allow-unsafe=hostIPC")
    assert (await create(space, {"hostIPC": True}))["spec"]["hostIPC"]


async def test_one_patch_makes_any_environment_restricted(space, configure):
    level = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    await space.api.patch("Namespace", space.name, "", level)

    async def refused():
        try:
            await create(space)
        except ApiError as error:
            return "violates PodSecurity" in str(error)

    await eventually(refused)
    context = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    await configure(
        {"securityContext": context, "containers": [{"name": "$runtime", "securityContext": HARDENED}]}
    )
    await create(space)


@contextlib.asynccontextmanager
async def injector(space, name):
    """Adds a sidecar in front, once, as Istio's does. Yields the pods that it was shown."""
    seen = []

    def inject(request):
        seen.append(request["object"])
        return [
            {"op": "add", "path": "/spec/containers/0", "value": {"name": "istio-proxy", "image": "proxy"}},
            {"op": "add", "path": "/metadata/annotations/sidecar.istio.io~1status", "value": "{}"},
        ]

    async with mutating_webhook(space, name, inject):
        yield seen


@pytest.mark.parametrize("first", [False, True])
async def test_an_injector_on_either_side_causes_no_duplicates(space, configure, first):
    patch = {
        "containers": [{"name": "agent", "image": "agent"}, {"name": "$runtime", "env": [{"name": "A"}]}],
        "tolerations": [{"key": "mine", "operator": "Exists"}],
    }
    await configure(patch, "--enable-istio", "--istio-revision=canary")
    async with injector(space, "a-injector" if first else "istio-injector") as seen:
        spec = (await created(space, want=lambda pod: seen))["spec"]
    assert [item["name"] for item in spec["containers"]] == ["istio-proxy", "python", "fetcher", "agent"]
    assert spec["containers"][1]["env"] == [{"name": "A"}]
    assert spec["tolerations"].count(patch["tolerations"][0]) == 1
    assert ("istio.io/rev" in seen[-1]["metadata"]["labels"]) != first

    webhook = space.cluster.webhook
    async with ClientSession() as session, session.get(f"{webhook.url}/metrics", ssl=webhook.tls) as reply:
        called_again = 'total{result="unchanged"} 0.0' not in await reply.text()
    assert called_again or first
    assert not first or "injector ran before" in webhook.process.logs


BASE = {
    "containers": [
        {
            "name": "python",
            "image": "python",
            "args": ["a", "b"],
            "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}],
            "envFrom": [{"secretRef": {"name": "a"}}],
            "ports": [{"containerPort": 8888, "name": "http-env"}],
            "resources": {"limits": {"cpu": "1", "memory": "1Gi"}},
            "volumeMounts": [{"name": "code", "mountPath": "/userfunc"}],
            "securityContext": {
                "runAsUser": 1,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["A"]},
            },
            "readinessProbe": {"httpGet": {"path": "/", "port": 1}, "periodSeconds": 1},
        },
        {"name": "fetcher", "image": "fetcher"},
    ],
    "volumes": [{"name": "code", "emptyDir": {"medium": "Memory"}}],
    "nodeSelector": {"a": "1"},
    "imagePullSecrets": [{"name": "a"}],
    "hostAliases": [{"ip": "127.0.0.2", "hostnames": ["a"]}],
    "securityContext": {"fsGroup": 1, "supplementalGroups": [1], "sysctls": [{"name": "a", "value": "1"}]},
    "dnsConfig": {"options": [{"name": "ndots", "value": "2"}], "searches": ["a"]},
    "readinessGates": [{"conditionType": "a"}],
    "schedulingGates": [{"name": "a"}],
    "topologySpreadConstraints": [
        {"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    ],
    "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "a"}]}},
    "enableServiceLinks": True,
}
CONTAINER_OVERLAYS = [
    {"image": "other", "args": ["c"], "envFrom": [{"configMapRef": {"name": "b"}}]},
    {"env": [{"name": "B", "value": "3"}, {"name": "C", "value": "4"}]},
    {"ports": [{"containerPort": 8888, "hostPort": 1}, {"containerPort": 9}]},
    {"resources": {"limits": {"cpu": "2"}, "requests": {"memory": "1Mi"}}},
    {"volumeMounts": [{"name": "other", "mountPath": "/userfunc"}, {"name": "code", "mountPath": "/again"}]},
    {"securityContext": {"runAsUser": 0, "readOnlyRootFilesystem": False, "capabilities": {"drop": ["B"]}}},
    {"readinessProbe": {"httpGet": {"port": "http-env"}, "timeoutSeconds": 4}},
]
OVERLAYS = [
    *({"containers": [{"name": "python", **overlay}]} for overlay in CONTAINER_OVERLAYS),
    {
        "containers": [{"name": "agent", "image": "agent"}],
        "initContainers": [{"name": "init", "image": "init"}],
    },
    {"volumes": [{"name": "code", "emptyDir": {"sizeLimit": "1Gi"}}, {"name": "new", "emptyDir": {}}]},
    {"nodeSelector": {"a": "2", "b/c": ""}, "enableServiceLinks": False, "hostname": "h"},
    {
        "imagePullSecrets": [{"name": "b"}, {"name": "a"}],
        "hostAliases": [{"ip": "127.0.0.3", "hostnames": ["b"]}],
    },
    {
        "securityContext": {
            "runAsUser": 2,
            "supplementalGroups": [2],
            "sysctls": [{"name": "b", "value": "2"}],
        }
    },
    {"dnsConfig": {"options": [{"name": "edns0"}]}, "readinessGates": [{"conditionType": "b"}]},
    {"schedulingGates": [{"name": "b"}], "tolerations": [{"key": "a"}]},
    {
        "topologySpreadConstraints": [
            {"topologyKey": "zone", "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"}
        ]
    },
    {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "b"}]}}},
]


def unordered(value):
    """kubectl puts new entries first."""
    if isinstance(value, dict):
        return {key: unordered(item) for key, item in sorted(value.items())}
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return sorted(map(unordered, value), key=str)
    return value


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_the_merge_agrees_with_kubectl(overlay):
    kubectl = tools.prefix("local") / "bin/kubectl"
    command = [kubectl, "patch", "--local", "-f", "-", "-o", "json", "-p", json.dumps({"spec": overlay})]
    pod = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": BASE})
    done = subprocess.run(command, input=pod, capture_output=True, text=True, timeout=60, env={}, check=True)
    assert unordered(merge(BASE, overlay)) == unordered(json.loads(done.stdout)["spec"])
