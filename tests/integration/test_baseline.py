"""The default safety rules, judged by the API server's own Pod Security admission at the baseline level."""

import random

import pytest

from controller.leader.pool.template import pod_template
from controller.records import Environment
from controller.settings import Settings
from hack import tools
from hack.api import ApiError
from hack.waiting import eventually
from shared.admission import SAFETY_RULES
from shared.podspec.merge import merge, merge_container
from shared.wire import Malformed

pytestmark = pytest.mark.skipif(tools.MINOR < 34, reason="the rules are those of the baseline of 1.34")

APP_ARMOR = "container.apparmor.security.beta.kubernetes.io/python"
HOST = {"host": "192.0.2.1", "port": 80}  # never called: every pod here is a dry run


def contexts(*fields):
    return [{"securityContext": field} for field in fields]


def profiles(*values):
    return [{field: value} for field in ("seccompProfile", "appArmorProfile") for value in values]


def sysctls(*names):
    return contexts(*({"sysctls": [{"name": name, "value": "1"}]} for name in names))


def handlers(action):
    for handler in ({"httpGet": action}, {"tcpSocket": action}):
        yield from ({probe: handler} for probe in ("livenessProbe", "readinessProbe", "startupProbe"))
        yield from ({"lifecycle": {hook: handler}} for hook in ("postStart", "preStop"))


BAD_CONTEXTS = contexts(
    *profiles({"type": "Unconfined"}),
    *(
        {"seLinuxOptions": {field: value}}
        for field, value in (("type", "spc_t"), ("user", "u"), ("role", "r"))
    ),
)
GOOD_CONTEXTS = contexts(
    *profiles({"type": "RuntimeDefault"}, {"type": "Localhost", "localhostProfile": "p"}),
    *({"seLinuxOptions": {"type": f"container{kind}_t"}} for kind in ("", "_init", "_kvm", "_engine")),
    *({"seLinuxOptions": {"level": "s0:c1"}}, {"runAsUser": 0}, {"runAsGroup": 0}),
)
BAD_PODS = [
    *BAD_CONTEXTS,
    *({field: True} for field in ("hostNetwork", "hostPID", "hostIPC")),
    {"volumes": [{"name": "v", "hostPath": {"path": "/"}}]},
    {"hostNetwork": True, "securityContext": {"windowsOptions": {"hostProcess": True}}},
    *sysctls("kernel.msgmax", "net.core.somaxconn", "net/ipv4/tcp_syncookies"),
]
GOOD_PODS = [
    *GOOD_CONTEXTS,
    {"hostUsers": False},
    *sysctls("kernel.shm_rmid_forced", "net.ipv4.ping_group_range", "net.ipv4.ip_unprivileged_port_start"),
    *sysctls("net.ipv4.ip_local_port_range", "net.ipv4.ip_local_reserved_ports"),
    *sysctls(*(f"net.ipv4.tcp_{name}" for name in ("syncookies", "fin_timeout", "rmem", "wmem"))),
    *sysctls(*(f"net.ipv4.tcp_keepalive_{name}" for name in ("time", "intvl", "probes"))),
]
BAD_CONTAINERS = [
    *BAD_CONTEXTS,
    *contexts({"privileged": True}, {"capabilities": {"add": ["SYS_ADMIN"]}}, {"procMount": "Unmasked"}),
    {"ports": [{"containerPort": 80, "hostPort": 80}]},
    *handlers(HOST),
]
GOOD_CONTAINERS = [
    *GOOD_CONTEXTS,
    *contexts(
        {"privileged": False}, {"capabilities": {"add": ["NET_BIND_SERVICE"]}}, {"procMount": "Default"}
    ),
    {"ports": [{"containerPort": 80, "hostPort": 0}]},
    *handlers({"port": 80, "host": ""}),
]


def settings(pods, containers, profiles):
    """Each in every place where an Environment can have it."""
    for fields in containers:
        yield {"container": fields}
        yield {"podspec": {"containers": [{"name": "side", "image": "i", **fields}]}}
        yield {
            "podspec": {
                "initContainers": [{"name": "init", "image": "i", "restartPolicy": "Always", **fields}]
            }
        }
    yield from ({"podspec": fields} for fields in pods)
    yield from ({"annotations": {APP_ARMOR: profile}} for profile in profiles)


BAD = list(settings(BAD_PODS, BAD_CONTAINERS, ["unconfined"]))
GOOD = list(settings(GOOD_PODS, GOOD_CONTAINERS, ["runtime/default", "localhost/p"]))


def together(parts):
    podspec, container, annotations = {}, {}, {}
    for part in parts:
        podspec = merge(podspec, part.get("podspec", {}))
        container = merge_container(container, part.get("container", {}))
        annotations |= part.get("annotations", {})
    return {"podspec": podspec, "container": container, "annotations": annotations}


def pod(namespace, allowed, annotations=None, **runtime):
    metadata = {"name": "python", "namespace": namespace, "uid": "u", "annotations": annotations}
    raw = {"metadata": metadata, "spec": {"runtime": {"image": "python", **runtime}}}
    base = pod_template(Environment.parse(raw), Settings(allow_unsafe=allowed), account="default")
    base["metadata"] |= {"generateName": "pool-", "namespace": namespace}
    return {"kind": "Pod", **base}


def we_refuse(written):
    try:
        pod("n", (), **written)
    except Malformed as error:
        assert "safety rule" in str(error)
        return True
    return False


@pytest.fixture
async def baseline_refuses(space):
    """Of the pod that the webhook makes with every rule relaxed. None if that pod is not valid at all."""

    async def judge(written):
        try:
            await space.api.create(pod(space.name, SAFETY_RULES, **written), dryRun="All")
        except ApiError as error:
            if error.status == 422:
                return None
            assert "violates PodSecurity" in str(error)
            return True
        return False

    await space.cluster.webhook.start(f"--allow-unsafe={','.join(SAFETY_RULES)}")
    level = {"pod-security.kubernetes.io/enforce": "baseline"}
    await space.api.patch("Namespace", space.name, "", {"metadata": {"labels": level}})
    await eventually(lambda: judge({"podspec": {"hostPID": True}}))
    return judge


async def test_each_setting_gets_the_same_verdict_from_both(baseline_refuses):
    wrong = []
    for written in BAD + GOOD:
        if "Unmasked" in str(written):  # which is valid only in a user namespace
            written = together([written, {"podspec": {"hostUsers": False}}])
        verdicts = await baseline_refuses(written), we_refuse(written)
        if verdicts != (written not in GOOD,) * 2:
            wrong.append((verdicts, written))
    assert not wrong


async def test_so_does_each_combination(baseline_refuses):
    dice, verdicts = random.Random(1), []
    for _ in range(150):
        parts = dice.sample(GOOD, 4) + dice.sample(BAD, dice.choice([0, 0, 1, 2]))
        dice.shuffle(parts)
        if (verdict := await baseline_refuses(written := together(parts))) is not None:
            assert we_refuse(written) == verdict, written
            verdicts.append(verdict)
    assert min(verdicts.count(True), verdicts.count(False)) > 30
