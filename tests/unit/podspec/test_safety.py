import re

import pytest

from shared.admission import SAFETY_RULES
from shared.podspec.safety import Rules
from shared.wire import Malformed
from tests.unit.webhook.pods import admit, pool_pod, respond

KEYS = "warmpool-fetcher-keys"
APP_ARMOR = "container.apparmor.security.beta.kubernetes.io/"
LOCAL = {"type": "Localhost", "localhostProfile": "lax"}


def check_environment(podspec, container, allowed, patch=None):
    Rules(allowed, patch or {}).check(podspec, container)


def context(**fields):
    return {"securityContext": fields}


def fetcher(**fields):
    return {"containers": [{"name": "fetcher", **context(**fields)}]}


def volume(**source):
    return {"volumes": [{"name": "v", **source}]}


def refused_unless(rule, field, podspec, container):
    with pytest.raises(Malformed, match=re.escape(field)):
        check_environment(podspec, container, set(SAFETY_RULES) - {rule})
    if rule:
        check_environment(podspec, container, {rule})


@pytest.mark.parametrize(
    ("podspec", "field", "rule"),
    [
        *(({rule: True}, rule, rule) for rule in ("hostNetwork", "hostPID", "hostIPC")),
        ({"serviceAccountName": "admin"}, "serviceAccountName", "serviceAccountName"),
        ({"serviceAccount": "admin"}, "serviceAccount", "serviceAccountName"),
        ({"shareProcessNamespace": True}, "shareProcessNamespace", "hostPID"),
        ({"securityContext": {"windowsOptions": {"hostProcess": True}}}, "securityContext", "privileged"),
        (volume(hostPath={"path": "/"}), "volumes[v].hostPath", "hostPath"),
        (volume(projected={"sources": [{"serviceAccountToken": {}}]}), "volumes[v]", "serviceAccountName"),
        (volume(projected={"sources": [{"podCertificate": {}}]}), "volumes[v]", "serviceAccountName"),
        (volume(gitRepo={"repository": "r"}), "volumes[v].gitRepo", "gitRepo"),
        ({"priorityClassName": "system-node-critical"}, "priorityClassName", "systemPriority"),
        (context(sysctls=[{"name": "kernel.msgmax"}]), "securityContext.sysctls[kernel.msgmax]", "sysctls"),
        (context(seccompProfile={"type": "Unconfined"}), "securityContext.seccompProfile", "seccomp"),
        (context(appArmorProfile={"type": "Unconfined"}), "securityContext.appArmorProfile", "appArmor"),
        (context(seLinuxOptions={"type": "spc_t"}), "securityContext.seLinuxOptions.type", "seLinux"),
        *(
            (fetcher(**{field: value}), f"containers[fetcher].securityContext.{field}", None)
            for field, value in (
                *(("runAsUser", 0), ("runAsGroup", 0), ("runAsNonRoot", False), ("privileged", True)),
                *(("readOnlyRootFilesystem", False), ("seccompProfile", LOCAL), ("appArmorProfile", LOCAL)),
                *(("capabilities", {"drop": ["CHOWN"]}), ("seLinuxOptions", {"level": "s0"}), ("future", 1)),
            )
        ),
        (
            {"ephemeralContainers": [{"name": "e", "targetContainerName": "fetcher"}]},
            "ephemeralContainers[e].targetContainerName",
            None,
        ),
        ({"automountServiceAccountToken": True}, "automountServiceAccountToken", None),
        ({"volumes": [{"name": "warmpool-state", "emptyDir": {}}]}, "volumes[warmpool-state]", None),
        (volume(secret={"secretName": KEYS}), "volumes[v].secret.secretName", None),
        (volume(projected={"sources": [{"secret": {"name": KEYS}}]}), "volumes[v].projected", None),
        (volume(csi={"nodePublishSecretRef": {"name": KEYS}}), "volumes[v].csi", None),
        ({"containers": [{"name": "fetcher", "image": "mine"}]}, "containers[fetcher].image", None),
        ({"containers": [{"name": "fetcher", "env": [{"name": "A"}]}]}, "containers[fetcher].env", None),
        ({"$retainKeys": ["containers"]}, "$retainKeys", None),
    ],
)
def test_a_podspec_is_refused_with_the_fields_name(podspec, field, rule):
    refused_unless(rule, f"runtime.podspec.{field}", podspec, {})


@pytest.mark.parametrize("route", ["container", "containers", "initContainers", "ephemeralContainers"])
@pytest.mark.parametrize(
    ("container", "field", "rule"),
    [
        *(
            ({"securityContext": {rule: True}}, f"securityContext.{rule}", rule)
            for rule in ("privileged", "allowPrivilegeEscalation")
        ),
        (
            {"securityContext": {"capabilities": {"add": ["CHOWN"]}}},
            "securityContext.capabilities",
            "capabilities",
        ),
        (
            {"volumeMounts": [{"name": "warmpool-token", "mountPath": "/t"}]},
            "volumeMounts[warmpool-token]",
            None,
        ),
        (
            {"volumeMounts": [{"name": "warmpool-state", "mountPath": "/s"}]},
            "volumeMounts[warmpool-state]",
            None,
        ),
        ({"ports": [{"containerPort": 1, "hostPort": 1}]}, "ports[0].hostPort", "hostPort"),
        ({"startupProbe": {"tcpSocket": {"host": "h"}}}, "startupProbe.tcpSocket.host", "probeHost"),
        ({"lifecycle": {"preStop": {"httpGet": {"host": "h"}}}}, "lifecycle.preStop.httpGet", "probeHost"),
        (context(procMount="Unmasked"), "securityContext.procMount", "procMount"),
        (context(seccompProfile={"type": "Unconfined"}), "securityContext.seccompProfile", "seccomp"),
        (context(appArmorProfile={"type": "Unconfined"}), "securityContext.appArmorProfile", "appArmor"),
        (context(seLinuxOptions={"user": "u"}), "securityContext.seLinuxOptions.user", "seLinux"),
        (
            {"env": [{"name": "K", "valueFrom": {"fileKeyRef": {"volumeName": "warmpool-state"}}}]},
            "env[K].valueFrom.fileKeyRef",
            None,
        ),
        ({"envFrom": [{"secretRef": {"name": KEYS}}]}, "envFrom[0].secretRef", None),
        ({"envFrom": [{"secretRef": {"name": "warmpool-auth"}}]}, "envFrom[0].secretRef", None),
        ({"env": [{"name": "K", "valueFrom": {"secretKeyRef": {"name": KEYS}}}]}, "env[K].valueFrom", None),
    ],
)
def test_a_container_is_refused_by_every_route(route, container, field, rule):
    if route == "container":
        refused_unless(rule, f"runtime.container.{field}", {}, container)
    else:
        refused_unless(rule, f"runtime.podspec.{route}[c].{field}", {route: [{"name": "c", **container}]}, {})


@pytest.mark.parametrize(
    ("key", "profile", "rule"),
    [
        (APP_ARMOR + "python", "unconfined", "appArmor"),
        ("seccomp.security.alpha.kubernetes.io/pod", "unconfined", "seccomp"),
        (APP_ARMOR + "fetcher", "localhost/lax", None),
    ],
)
def test_a_profile_in_an_annotation_obeys_the_rules_in_the_webhook_too(key, profile, rule):
    def allowed(rules):
        return respond(pool_pod(annotations={key: profile}), allow_unsafe=tuple(rules))["allowed"]

    assert not allowed(set(SAFETY_RULES) - {rule})
    assert not rule or allowed([rule])


@pytest.mark.parametrize(
    "podspec",
    [
        volume(emptyDir={}),
        {"containers": [{"name": "c", "volumeMounts": [{"name": "v", "mountPath": "/v"}]}]},
    ],
)
def test_a_volume_that_the_operator_gives_the_fetcher_is_the_fetchers_alone(podspec):
    patch = {"containers": [{"name": "fetcher", "volumeMounts": [{"name": "v", "mountPath": "/etc/ssl"}]}]}
    check_environment(podspec, {}, ())
    with pytest.raises(Malformed, match="would expose the fetcher"):
        check_environment(podspec, {}, SAFETY_RULES, patch)


def test_the_fetcher_inherits_nothing_looser_from_the_pod():
    def of_fetcher(podspec, patch=None):
        spec = admit(pool_pod(podspec), patch, allow_unsafe=SAFETY_RULES)["spec"]
        return spec.get("securityContext", {}) | spec["containers"][1].get("securityContext", {})

    default, strict = {"type": "RuntimeDefault"}, {"type": "Localhost", "localhostProfile": "strict"}
    lax = {"seccompProfile": LOCAL, "appArmorProfile": {"type": "Unconfined"}}
    labels = {"type": "spc_t", "level": "s0:c1"}
    assert of_fetcher(context(runAsUser=0, runAsGroup=0, seLinuxOptions=labels, **lax)) == {
        "runAsUser": 10001,
        "runAsGroup": 10001,
        "seccompProfile": default,
        "appArmorProfile": default,
        "seLinuxOptions": {"type": "container_t", "level": "s0:c1"},
    }
    assert of_fetcher(context(runAsUser=7)) == {"runAsUser": 7}
    for place in (context, fetcher):
        assert (
            of_fetcher(place(seccompProfile=default), place(seccompProfile=strict))["seccompProfile"]
            == strict
        )


def test_the_fetcher_can_be_tightened():
    tight = {"runAsUser": 7, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
    assert admit(pool_pod(fetcher(**tight)))["spec"]["containers"][1]["securityContext"] == tight


def test_ordinary_settings_pass():
    context = {"privileged": False, "capabilities": {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]}}
    podspec = {
        "hostNetwork": False,
        "serviceAccountName": "",
        "automountServiceAccountToken": False,
        "containers": [{"name": "fetcher", "image": "", "resources": {"limits": {"cpu": 1}}}],
        **volume(hostPath=None, secret={"secretName": "mine"}),
    }
    check_environment(podspec, {"name": "", "resources": {}, "securityContext": context}, ())
