import re

import pytest

from shared.admission import SAFETY_RULES
from shared.podspec.safety import check_environment
from shared.wire import Malformed

KEYS = "warmpool-fetcher-keys"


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
        ({"envFrom": [{"secretRef": {"name": KEYS}}]}, "envFrom[0].secretRef", None),
        ({"envFrom": [{"secretRef": {"name": "warmpool-auth"}}]}, "envFrom[0].secretRef", None),
        ({"env": [{"name": "K", "valueFrom": {"secretKeyRef": {"name": KEYS}}}]}, "env[0].valueFrom", None),
    ],
)
def test_a_container_is_refused_by_every_route(route, container, field, rule):
    if route == "container":
        refused_unless(rule, f"runtime.container.{field}", {}, container)
    else:
        refused_unless(rule, f"runtime.podspec.{route}[c].{field}", {route: [{"name": "c", **container}]}, {})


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
