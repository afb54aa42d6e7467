import json

import pytest

from shared.admission import AdmissionSettings
from shared.wire import Malformed
from tests.unit.webhook.pods import admit, applied, pool_pod, respond, review
from webhook.mutation import Mutation
from webhook.review import Reviewer


def hooks(pod):
    return [container.get("lifecycle", {}).get("preStop") for container in pod["spec"]["containers"]]


def test_the_environment_beats_the_patch_except_in_the_node_selector():
    patch = {"hostname": "operator", "subdomain": "operator", "nodeSelector": {"a/b~c": "operator"}}
    pod = admit(pool_pod({"hostname": "env", "nodeSelector": {"a/b~c": "env", "d": "env"}}), patch)
    assert (pod["spec"]["hostname"], pod["spec"]["subdomain"]) == ("env", "operator")
    assert pod["spec"]["nodeSelector"] == {"a/b~c": "operator", "d": "env"}
    assert pod["metadata"]["annotations"]["warmpool/admitted"] == AdmissionSettings().stamp(patch)


def test_a_pod_without_annotations_and_with_newer_fields_loses_nothing():
    pod = pool_pod()
    del pod["metadata"]["annotations"]
    pod["spec"]["future"] = pod["spec"]["containers"][0]["future"] = {"a": [1, None, ""]}
    admitted = admit(pod, {"containers": [{"name": "$runtime", "workingDir": "/w"}]})
    assert list(admitted["metadata"]["annotations"]) == ["warmpool/admitted"]
    assert admitted["spec"]["containers"][0].pop("workingDir") == "/w"
    assert admitted["spec"] == pod["spec"]


def test_the_fetcher_keeps_its_own_user_in_a_pod_that_runs_as_root():
    pod = pool_pod({"securityContext": {"runAsUser": 0}})
    pod["spec"]["containers"][1]["securityContext"] = {"runAsNonRoot": True}
    runtime, fetcher = admit(pod)["spec"]["containers"]
    assert "securityContext" not in runtime and fetcher["securityContext"]["runAsUser"] == 10001


def test_a_lowered_limit_takes_the_defaulted_request_with_it():
    lower = {"containers": [{"name": "python", "resources": {"limits": {"memory": "64Mi"}}}]}
    for pod in (admit(pool_pod(lower)), admit(pool_pod(), lower)):
        assert pod["spec"]["containers"][0]["resources"] == {"limits": {"memory": "64Mi"}}


@pytest.mark.parametrize("before", [0, 360])
@pytest.mark.parametrize("fetcher", ["builtin", "fission"])
def test_the_prestop_wait_follows_the_grace_period(fetcher, before):
    def with_grace(seconds):
        pod = pool_pod({"terminationGracePeriodSeconds": seconds}, grace=before, fetcher=fetcher)
        return hooks(admit(pod, {"terminationGracePeriodSeconds": 99}))

    assert with_grace(0) == [None, None]
    runtime, sidecar = with_grace(20)
    assert runtime == sidecar
    if fetcher == "fission":
        assert runtime == {"sleep": {"seconds": 20}}
    else:
        assert (runtime["httpGet"]["path"], runtime["httpGet"]["port"]) == ("/prestop/20", 8000)


def test_a_users_own_prestop_hook_replaces_ours():
    own = {"exec": {"command": ["drain"]}}
    podspec = {
        "terminationGracePeriodSeconds": 5,
        "containers": [{"name": "python", "lifecycle": {"preStop": own}}],
    }
    assert hooks(admit(pool_pod(podspec)))[0] == own


def test_one_patch_serves_environments_with_different_container_names():
    patch = {
        "containers": [
            {"name": "python", "workingDir": "/named"},
            {"name": "$runtime", "workingDir": "/any", "tty": True},
            {"name": "nodejs", "workingDir": "/other"},
            {"name": "agent", "image": "agent"},
        ]
    }
    runtime, fetcher, agent = admit(pool_pod(), patch)["spec"]["containers"]
    assert (runtime["workingDir"], runtime["tty"]) == ("/named", True)
    assert "tty" not in fetcher
    assert agent == {"name": "agent", "image": "agent"}


def test_the_operator_is_trusted_and_the_environment_is_not():
    assert admit(pool_pod(), {"hostNetwork": True})["spec"]["hostNetwork"]
    response = respond(pool_pod({"hostNetwork": True}))
    assert (response["allowed"], response["uid"]) == (False, "u1")
    assert "runtime.podspec.hostNetwork" in response["status"]["message"]
    assert admit(pool_pod({"hostNetwork": True}), allow_unsafe=("hostNetwork",))["spec"]["hostNetwork"]


def test_the_old_name_of_the_account_sets_the_new_one():
    assert admit(pool_pod(), {"serviceAccount": "mine"})["spec"]["serviceAccountName"] == "mine"


def test_a_second_call_keeps_what_another_webhook_did():
    patch = {"containers": [{"name": "agent", "image": "agent"}]}
    pod = admit(pool_pod(), patch, enable_istio=True)
    pod["spec"]["containers"][2]["image"] = "mirror/agent"
    pod["spec"]["containers"].insert(0, {"name": "istio-proxy", "image": "proxy"})
    pod["metadata"]["annotations"]["sidecar.istio.io/status"] = "{}"
    assert respond(pod, patch, enable_istio=True) == {"uid": "u1", "allowed": True}


@pytest.mark.parametrize(
    ("part", "value", "cause"),
    [
        ("spec", {"containers": "python"}, "spec.containers must be a list"),
        ("spec", None, "spec is missing"),
        ("metadata", {"labels": {"warmpool/pool": "p"}, "annotations": []}, "metadata.annotations"),
        ("metadata", {"labels": {"warmpool/pool": "p"}, "annotations": {"warmpool/overlay": "{"}}, "overlay"),
    ],
)
def test_a_malformed_pool_pod_is_denied_by_name(part, value, cause):
    assert cause in respond({**pool_pod(), part: value})["status"]["message"]


@pytest.mark.parametrize(
    "body",
    [
        review({"metadata": {"labels": {"app": "other"}}, "spec": "anything"}),
        review({"metadata": {}}),
        review(None, operation="DELETE"),
        review(pool_pod({"hostPID": True}), operation="UPDATE"),
        review(pool_pod(), kind={"kind": "Deployment"}),
        review(pool_pod(), subResource="binding"),
    ],
)
def test_anything_but_a_new_pool_pod_passes_untouched(body):
    result, reply = Reviewer(Mutation(AdmissionSettings(), {"hostname": "h"})).answer(
        json.dumps(body).encode()
    )
    assert (result, json.loads(reply)["response"]) == ("ignored", {"uid": "u1", "allowed": True})


def test_a_remembered_verdict_goes_only_to_a_like_pod_under_its_own_uid():
    reviewer = Reviewer(Mutation(AdmissionSettings(), {}))
    for uid, name in enumerate("abab"):
        pod = pool_pod({"hostname": name})
        response = json.loads(reviewer.answer(json.dumps(review(pod, uid=str(uid))).encode())[1])["response"]
        assert (response["uid"], applied(pod, response)["spec"]["hostname"]) == (str(uid), name)


def test_deep_nesting_is_refused():
    pod = pool_pod()
    pod["spec"]["future"] = json.loads("[" * 400 + "]" * 400)
    with pytest.raises(Malformed, match="nested"):
        respond(pod)
