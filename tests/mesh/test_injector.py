"""Our rules, against what the real injector does. Every pod here is a dry run."""

import json

import pytest

from shared.podspec import injector, safety
from shared.wire import Malformed

RULES = safety.Rules((), {})
OWN = "an-image/of-its-own"


async def injected(mesh, annotations=None, **podspec):
    """No pool pod, so that our webhook lets it be."""
    metadata = {"labels": {"sidecar.istio.io/inject": "true"}, "annotations": annotations or {}}
    spec = {"containers": [{"name": "runtime", "image": "runtime"}], "automountServiceAccountToken": False}
    pod = {
        "kind": "Pod",
        "metadata": metadata | {"name": "dry", "namespace": "default"},
        "spec": spec | podspec,
    }
    return (await mesh.api.create(pod, dryRun="All"))["spec"]


def added(spec):
    found = (*spec["containers"], *spec.get("initContainers", ()))
    return {item["name"]: item for item in found if item["name"] != "runtime"}


@pytest.mark.parametrize("native", ["true", "false"])
async def test_every_name_that_the_injector_adds_is_reserved(mesh, native):
    spec = await injected(mesh, {"sidecar.istio.io/nativeSidecar": native})
    assert {"istio-proxy"} < added(spec).keys() <= set(injector.CONTAINERS)
    assert {"istio-token"} < {volume["name"] for volume in spec["volumes"]} <= set(injector.VOLUMES)


OVERRIDE = {"initContainers": [{"name": "istio-init", "image": OWN}]}


@pytest.mark.parametrize(
    ("annotations", "podspec"),
    [
        ({}, OVERRIDE),
        ({"sidecar.istio.io/proxyImage": OWN}, {}),
        ({"proxy.istio.io/overrides": json.dumps(OVERRIDE)}, {}),
    ],
)
async def test_what_would_run_an_authors_image_as_root_is_refused(mesh, annotations, podspec):
    init = added(await injected(mesh, annotations, **podspec))["istio-init"]
    assert (init["image"], init["securityContext"]["runAsUser"]) == (OWN, 0)
    with pytest.raises(Malformed, match="safety rule istio"):
        injector.check_spec(podspec, {}, RULES)
        injector.check_metadata({}, annotations, RULES)


async def test_allowed_settings_change_no_image_and_no_privilege(mesh):
    annotations = {
        "sidecar.istio.io/proxyCPU": "20m",
        "sidecar.istio.io/logLevel": "debug",
        "sidecar.istio.io/interceptionMode": "REDIRECT",
        "traffic.sidecar.istio.io/excludeOutboundIPRanges": "10.0.0.0/8",
        "proxy.istio.io/config": "concurrency: 2\nproxyMetadata: {ISTIO_META_DNS_CAPTURE: 'true'}",
        "sidecar.istio.io/userVolume": json.dumps({"mine": {"secret": {"secretName": "mine"}}}),
        "sidecar.istio.io/userVolumeMount": json.dumps({"mine": {"mountPath": "/certs"}}),
    }
    injector.check_metadata({}, annotations, RULES)
    plain, tuned = added(await injected(mesh)), added(await injected(mesh, annotations))
    assert plain != tuned and plain.keys() == tuned.keys()
    for name in plain:
        for field in ("image", "command", "securityContext"):
            assert plain[name].get(field) == tuned[name].get(field)
