import json

import pytest

from tests.unit.webhook.pods import admit, applied, pool_pod, respond

CONFIG, INJECT, HOLD = "proxy.istio.io/config", "sidecar.istio.io/inject", "holdApplicationUntilProxyStarts"
REQUESTED = {"enable_istio": True, "istio_inject": True, "istio_revision": "canary"}
TRUSTING = {"enable_istio": True, "allow_unsafe": ("istio",)}
DRAIN = "drainDuration"
OVERRIDES = "proxy.istio.io/overrides"


def test_without_istio_nothing_of_it_appears():
    assert "istio" not in json.dumps(admit(pool_pod(external=True), istio_inject=True))


def test_by_default_the_namespace_decides_and_the_application_waits_for_the_proxy():
    metadata = admit(pool_pod(), enable_istio=True)["metadata"]
    assert metadata["labels"] == {"warmpool/pool": "pool"}
    assert json.loads(metadata["annotations"][CONFIG]) == {HOLD: True, DRAIN: "3600s"}


def test_injection_can_be_requested_by_revision_and_a_users_revision_stays():
    labels = admit(pool_pod(), **REQUESTED)["metadata"]["labels"]
    assert (labels[INJECT], labels["istio.io/rev"]) == ("true", "canary")
    labels = admit(pool_pod(labels={"istio.io/rev": "mine"}), **REQUESTED)["metadata"]["labels"]
    assert labels["istio.io/rev"] == "mine"


def test_external_access_opts_out_of_sidecar_and_ambient_modes():
    metadata = admit(pool_pod(external=True, labels={INJECT: "true"}), **REQUESTED)["metadata"]
    assert metadata["labels"] == {"warmpool/pool": "pool", INJECT: "false", "istio.io/dataplane-mode": "none"}
    assert CONFIG not in metadata["annotations"]


@pytest.mark.parametrize("place", ["labels", "annotations"])
def test_a_users_own_opt_out_stays(place):
    assert (
        admit(pool_pod(**{place: {INJECT: "false"}}), **REQUESTED)["metadata"]["labels"].get(INJECT) != "true"
    )


@pytest.mark.parametrize(
    ("written", "merged"),
    [
        ('{"concurrency": 2}', {"concurrency": 2, HOLD: True}),
        ("proxyMetadata:\n  A: b\n", {"proxyMetadata": {"A": "b"}, HOLD: True}),
        (json.dumps({HOLD: False}), {HOLD: False}),
        ("drainDuration: 9s", {HOLD: True, DRAIN: "9s"}),
    ],
)
def test_a_users_proxy_settings_are_merged(written, merged):
    pod = admit(pool_pod(annotations={CONFIG: written}), **TRUSTING)
    assert json.loads(pod["metadata"]["annotations"][CONFIG]) == {DRAIN: "3600s", **merged}


@pytest.mark.parametrize("written", ["a: [", "- a", "a: &a [*a]", "a: " + "b" * 20_000, "[" * 5000], ids=len)
def test_proxy_settings_that_cannot_be_merged_stay_with_a_warning(written):
    pod = pool_pod(annotations={CONFIG: written})
    response = respond(pod, **TRUSTING)
    assert CONFIG in response["warnings"][0]
    assert applied(pod, response)["metadata"]["annotations"][CONFIG] == written


def test_after_the_injector_containers_are_found_by_name_with_a_warning():
    pod = pool_pod(
        {"terminationGracePeriodSeconds": 9}, grace=0, annotations={"sidecar.istio.io/status": "{}"}
    )
    pod["spec"]["containers"].insert(0, {"name": "istio-proxy", "image": "proxy"})
    response = respond(pod, {"containers": [{"name": "$runtime", "tty": True}]}, enable_istio=True)
    assert "injector ran before" in response["warnings"][0]
    proxy, runtime, _ = applied(pod, response)["spec"]["containers"]
    assert (proxy, runtime["tty"]) == ({"name": "istio-proxy", "image": "proxy"}, True)


@pytest.mark.parametrize(
    ("key", "value", "allowed"),
    [
        ("userVolume", {"certs": {"secret": {"secretName": "mine"}}}, True),
        ("userVolumeMount", [{"name": "certs", "mountPath": "/certs"}], True),
        ("userVolume", {"keys": {"secret": {"secretName": "warmpool-fetcher-keys"}}}, False),
        ("userVolume", [{"name": "node", "hostPath": {"path": "/"}}], False),
        ("userVolumeMount", {"warmpool-token": {"mountPath": "/t"}}, False),
        ("userVolumeMount", [{"name": "warmpool-token", "mountPath": "/t"}], False),
    ],
)
def test_volumes_for_the_proxy_obey_the_safety_rules(key, value, allowed):
    response = respond(pool_pod(annotations={f"sidecar.istio.io/{key}": json.dumps(value)}))
    assert response["allowed"] == allowed
    assert allowed or key in response["status"]["message"]


@pytest.mark.parametrize(("fetcher", "retries"), [("builtin", 1), ("fission", 40)])
def test_a_classic_sidecar_waits_for_the_fetcher_through_the_final_grace_period(fetcher, retries):
    pod = admit(pool_pod({"terminationGracePeriodSeconds": 40}, fetcher=fetcher), enable_istio=True)
    (proxy,) = json.loads(pod["metadata"]["annotations"][OVERRIDES])["containers"]
    assert proxy["name"] == "istio-proxy"
    assert set(proxy["lifecycle"]["preStop"]["exec"]["command"]) >= {
        "--url=http://localhost:8000/prestop/40",
        "--requestTimeoutMillis=40000",
        f"--timeoutSeconds={retries}",
    }


def test_there_is_no_hook_without_a_grace_period_or_a_sidecar_or_where_the_operator_names_the_proxy():
    own = {"containers": [{"name": "istio-proxy", "image": "auto"}]}
    for pod, patch in ((pool_pod(grace=0), {}), (pool_pod(external=True), {}), (pool_pod(), own)):
        assert OVERRIDES not in admit(pod, patch, enable_istio=True)["metadata"]["annotations"]
