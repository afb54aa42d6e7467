"""The Deployment's template, and the pod that admission makes of it."""

import json
import re
from dataclasses import replace

import orjson
import pytest
from hypothesis import assume, given

from controller.leader.pool import cautions, deployable
from controller.leader.pool.template import pod_template
from controller.records import Environment, cluster
from controller.settings import Settings
from shared.admission import SAFETY_RULES
from shared.podspec.merge import merge
from shared.wire import Malformed
from tests.unit.podspec.strategies import SEEDED, podspecs
from webhook.mutation import Mutation

SETTINGS = Settings(allow_unsafe=SAFETY_RULES, pod_spec_patch="patch.yaml")
MOUNT = {"volumeMounts": [{"name": "notes", "mountPath": "/notes"}]}
VOLUME = {"volumes": [{"name": "notes", "emptyDir": {}}]}


def environment(podspec=None, container=None, annotations=None, **spec):
    runtime = {"image": "repo:5000/python:1", "podspec": podspec, "container": container}
    metadata = {"name": "python", "uid": "u", "annotations": annotations}
    return Environment.parse({"metadata": metadata, "spec": {"version": 3, "runtime": runtime, **spec}})


def templates(patch, *args, settings=SETTINGS):
    return deployable.templates(pod_template(environment(*args), settings), settings, patch)


def admitted(template, patch):
    return Mutation(SETTINGS, patch).admit(template).pod["spec"]


@SEEDED
@given(podspecs, podspecs)
def test_each_template_gives_the_pod_that_the_base_pod_gives(patch, podspec):
    assume(not podspec.get("automountServiceAccountToken"))
    patch, base = merge({}, patch), pod_template(environment(podspec), SETTINGS)
    for template in deployable.templates(base, SETTINGS, patch):
        assert admitted(template, patch) == admitted(base, patch)


def test_an_environment_with_no_podspec_has_the_base_pod_as_its_template():
    assert templates({"hostname": "h"})[0] == pod_template(environment(), SETTINGS)


def test_secrets_stay_in_memory_even_where_the_patch_bounds_their_volume():
    patch = {"volumes": [{"name": "secrets", "emptyDir": {"sizeLimit": "8Mi"}}]}
    volumes = {item["name"]: item for item in admitted(templates(patch)[0], patch)["volumes"]}
    assert volumes["secrets"]["emptyDir"] == {"medium": "Memory", "sizeLimit": "8Mi"}


def test_the_template_shows_the_podspec_and_only_the_fallback_shows_the_patch():
    own, whole = templates({"hostname": "h"}, {"securityContext": {"runAsUser": 7}, **VOLUME}, MOUNT)
    assert own["spec"]["securityContext"] == {"runAsUser": 7} and "hostname" not in own["spec"]
    assert own["spec"]["volumes"][-1]["name"] == own["spec"]["containers"][0]["volumeMounts"][-1]["name"]
    assert whole["spec"] == own["spec"] | {"hostname": "h"}


@pytest.mark.parametrize(
    "spec",
    [
        lambda name: {"initContainers": [{"name": name, "image": name}]},
        lambda name: {"containers": [{"name": "python", "env": [{"name": name, "value": "$(theirs)"}]}]},
    ],
)
def test_the_patchs_entries_come_first_although_the_template_lacks_them(spec):
    own, _ = templates(spec("theirs"), spec("mine"))
    assert "'name': 'theirs'" not in str(own["spec"])
    expected = admitted(pod_template(environment(spec("mine")), SETTINGS), spec("theirs"))
    assert admitted(own, spec("theirs")) == expected


def test_a_new_patch_leaves_no_sidecar_of_the_one_in_the_template():
    _, whole = templates({"containers": [{"name": "agent", "image": "agent"}]})
    assert [item["name"] for item in admitted(whole, {})["containers"]] == ["python", "fetcher"]


def test_a_mount_waits_for_admission_where_the_controller_cannot_know_the_volumes():
    [template] = templates({}, None, MOUNT, settings=Settings())
    assert "notes" not in str(template["spec"])
    assert admitted(template, VOLUME)["containers"][0]["volumeMounts"][-1] == MOUNT["volumeMounts"][0]
    assert "notes" in str(templates({}, None, MOUNT)[0]["spec"])  # a typo, which the API server will name


@pytest.mark.parametrize("name", ["secrets", "configmaps", "podinfo", "userfunc"])
def test_a_volume_with_one_of_our_names_is_refused(name):
    with pytest.raises(Malformed, match=rf"volumes\[{name}\] has the name of a volume of warmpool's"):
        templates({}, {"volumes": [{"name": name, "secret": {"secretName": "db"}}]})


@pytest.mark.parametrize("setting", ["auth_secret_name", "webhook_secret"])
@pytest.mark.parametrize(
    "written",
    [
        {"podspec": {"Volumes": [{"name": "v", "secret": {"secretname": "ours"}}]}},
        {"container": {"envFrom": [{"secretRef": {"name": "ours"}}]}},
        {
            "annotations": {
                "sidecar.istio.io/userVolume": json.dumps({"v": {"secret": {"secretName": "ours"}}})
            }
        },
    ],
)
def test_a_secret_that_the_operator_named_is_guarded(setting, written):
    pod_template(environment(**written), SETTINGS)
    with pytest.raises(Malformed, match="holds the platform's keys"):
        pod_template(environment(**written), replace(SETTINGS, **{setting: "ours"}))


def test_a_safety_rule_holds_in_any_letter_case():
    with pytest.raises(Malformed, match=re.escape("runtime.podspec.hostPID is not allowed")):
        pod_template(environment({"HostPid": True}), Settings())


def test_a_second_copy_of_the_runtime_is_named_unless_it_runs_another_program():
    copy = {"name": "main", "image": "repo:5000/python:2"}
    [warning] = cautions.of(environment({"containers": [copy]}), {})
    assert "containers[main] is a second copy of the runtime" in warning and "name it python" in warning
    for other in ({"command": ["sleep"]}, {"name": "python"}, {"image": "repo:5000/agent"}):
        assert cautions.of(environment({"containers": [copy | other]}), {}) == ()


def test_a_patch_that_overrides_resources_is_named_unless_the_podspec_has_the_last_word():
    def limits(name, **amounts):
        return {"containers": [{"name": name, "resources": {"limits": amounts}}]}

    patch, asked = limits("$runtime", cpu="1000m", memory="64Mi"), {"limits": {"cpu": 1, "memory": "1Gi"}}
    [warning] = cautions.of(environment(resources=asked), patch)
    assert warning.startswith("resources.limits.memory of 1Gi is ignored: the operator's patch sets 64Mi")
    assert cautions.of(environment(limits("python", memory="1Gi"), resources=asked), patch) == ()


@pytest.mark.parametrize(
    ("message", "lasting"),
    [
        ('pods "p" is forbidden: no PriorityClass with name gold was found', True),
        ('admission webhook "policy" denied the request: no', True),
        ('pods "p" is forbidden: failed quota: q: must specify limits.cpu', True),
        ('pods "p" is forbidden: exceeded quota: q, requested: pods=1', False),
        ('pods "p" is forbidden: error looking up service account n/warmpool-fetcher: not found', False),
        ('Internal error occurred: failed calling webhook "pods.warmpool.fission.io"', False),
    ],
)
def test_only_a_verdict_on_the_current_pod_is_lasting(message, lasting):
    assert cluster.refusal(message).lasting == lasting
    assert not cluster.refusal(message, current=False).lasting


def test_absurd_nesting_is_refused_by_name():
    def deep():
        return orjson.loads("[" * 1000 + "]" * 1000)

    twins = [{"name": "a", "future": deep()}, {"name": "a", "future": deep()}, {"name": deep()}]
    note = {"sidecar.istio.io/userVolume": "[" * 1000 + "]" * 1000}
    for written in (environment({"containers": twins}), environment(annotations=note)):
        with pytest.raises(Malformed, match="nested"):
            pod_template(written, SETTINGS)


def test_what_the_patch_puts_in_the_template_is_not_judged_as_the_authors():
    mount = {"name": "workload-socket", "mountPath": "/spiffe"}
    patch = {
        "volumes": [{"name": "workload-socket", "emptyDir": {}}],
        "containers": [{"name": "$runtime", "volumeMounts": [mount]}],
        "nodeSelector": {"pool": "functions"},
    }
    *_, whole = templates(patch, {"nodeSelector": {"pool": "mine"}})
    pod = Mutation(Settings(), patch).admit(whole).pod
    assert mount in pod["spec"]["containers"][0]["volumeMounts"]
    assert whole["spec"]["nodeSelector"] == pod["spec"]["nodeSelector"] == {"pool": "functions"}
