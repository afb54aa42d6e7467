"""What an Environment may tell Istio's injector. tests/mesh shows what the real one makes of it."""

import json

import pytest

from controller.leader.pool import template
from controller.records import Environment
from controller.settings import Settings
from hack import manifests
from shared.wire import Malformed
from tests.unit.webhook.pods import pool_pod, respond

CONFIG, VOLUME, MOUNT = (
    "proxy.istio.io/config",
    "sidecar.istio.io/userVolume",
    "sidecar.istio.io/userVolumeMount",
)
TOKEN = {"volumeMounts": [{"name": "istio-token", "mountPath": "/t"}]}


def note(key, value):
    return {"annotations": {key: value if isinstance(value, str) else json.dumps(value)}}


def pod_template(name="python", podspec=None, container=None, allow=(), **metadata):
    runtime = {"podspec": podspec or {}, "container": container or {}}
    raw = manifests.environment(name, "default", "image", runtime=runtime, **metadata)
    return template.pod_template(Environment.parse(raw), Settings(allow_unsafe=allow))


REFUSED = [
    ({"podspec": {"initContainers": [{"name": "istio-init", "image": "own"}]}}, "initContainers[istio-init]"),
    ({"podspec": {"containers": [{"name": "istio-proxy", "image": "auto"}]}}, "containers[istio-proxy]"),
    ({"podspec": {"containers": [{"name": "istio-validation", "image": "own"}]}}, "istio-validation"),
    ({"podspec": {"containers": [{"name": 'a",\n b: "c', "image": "own"}]}}, ".name"),
    (
        {"podspec": {"containers": [{"name": "a", "ports": [{"containerPort": 1, "hostIP": "\x85"}]}]}},
        "hostIP",
    ),
    ({"podspec": {"containers": [{"name": "python", **TOKEN}]}}, "volumeMounts[istio-token]"),
    ({"podspec": {"volumes": [{"name": "istiod-ca-cert", "emptyDir": {}}]}}, "volumes[istiod-ca-cert]"),
    ({"container": TOKEN}, "runtime.container.volumeMounts[istio-token]"),
    ({"container": {"name": "istio-init"}}, "runtime.container.name"),
    ({"name": "istio-proxy"}, "runtime.container.name"),
    ({"labels": {"topology.istio.io/network": "other"}}, "label topology.istio.io/network"),
    *(
        (note(key, value), f"annotation {key}")
        for key, value in (
            ("sidecar.istio.io/proxyImage", "own/image"),
            ("sidecar.istio.io/proxyImageType", 'x"\n    command: [sh]'),
            ("sidecar.istio.io/bootstrapOverride", "mine"),
            ("sidecar.istio.io/discoveryAddress", "mine:15012"),
            ("sidecar.istio.io/interceptionMode", "TPROXY"),
            ("sidecar.istio.io/capNetBindService", "true"),
            ("sidecar.istio.io/logLevel", "info\n    command: [sh]"),
            ("sidecar.istio.io/status", "{}"),
            ("sidecar.istio.io/notInventedYet", "1"),
            ("inject.istio.io/templates", "gateway"),
            ("proxy.istio.io/overrides", "{}"),
            ("k8s.v1.cni.cncf.io/networks", "a', b: 'c"),
            ("apm.datadoghq.com/env", {"LD_PRELOAD": "/certs/mine.so"}),
            (CONFIG, "binaryPath: /certs/mine"),
            (CONFIG, "proxyMetadata: {IPTABLES_TRACE_LOGGING: 'true'}"),
            (CONFIG, '{"proxyMetadata": {"ISTIO_META_DNS_CAPTURE": "true\\"\\n"}}'),
            (CONFIG, "tracing: {sampling: &a 1}"),
            (CONFIG, "concurrency: '"),
            (CONFIG, "[" * 5000),
            (VOLUME, {"mine": {"HostPath": {"path": "/"}}}),
            (VOLUME, {'a"\n': {"emptyDir": {}}}),
            (VOLUME, {"istio-envoy": {"configMap": {"name": "mine"}}}),
            (MOUNT, {"mine": {"mountPath": "/usr/local/bin"}}),
            (MOUNT, {"mine": {"mountPath": "/certs/../usr"}}),
        )
    ),
]


@pytest.mark.parametrize(("environment", "field"), REFUSED, ids=[field for _, field in REFUSED])
def test_the_controller_and_the_webhook_refuse_it_by_name_even_with_istio_off(environment, field):
    with pytest.raises(Malformed, match="safety rule istio") as refusal:
        pod_template(**environment)
    assert field in str(refusal.value)

    pod = pod_template(**environment, allow=("istio", "hostPath"))  # as an earlier release would make it
    assert field in respond(pod)["status"]["message"]
    assert respond(pod, allow_unsafe=("istio", "hostPath"))["allowed"]


@pytest.mark.parametrize(
    "environment",
    [
        {"name": "istio-demo"},
        {"labels": {"istio.io/rev": "canary", "notistio.io/a": "b"}},
        note("sidecar.istio.io/proxyCPU", "100m"),
        note("sidecar.istio.io/componentLogLevel", "misc:error,http:debug"),
        note("traffic.sidecar.istio.io/excludeOutboundIPRanges", "10.0.0.0/8,fd00::/8"),
        note("k8s.v1.cni.cncf.io/networks", [{"name": "fast"}]),
        note("apm.datadoghq.com/env", {"DD_ENV": "prod", "DD_SERVICE": "shop"}),
        note(
            CONFIG,
            "# tuned\nterminationDrainDuration: 1m30s\nproxyMetadata:\n  ISTIO_META_DNS_CAPTURE: 'true'",
        ),
        note(MOUNT, [{"name": "mine", "mountPath": "/mnt/certs", "readOnly": True}]),
    ],
)
def test_harmless_settings_pass(environment):
    assert respond(pod_template(**environment), enable_istio=True)["allowed"]


def test_the_operators_patch_may_name_the_proxy():
    assert respond(pool_pod(), {"containers": [{"name": "istio-proxy", "image": "auto"}]})["allowed"]
