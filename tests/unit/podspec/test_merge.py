import copy
import re

import pytest
from hypothesis import given

from hack import podspec_schema
from shared.podspec import schema
from shared.podspec.merge import merge, merge_container
from shared.wire import Malformed
from tests.unit.podspec.strategies import SEEDED, podspecs

CONTAINER = {"name": "py", "image": "py", "args": ["a"], "resources": {"limits": {"cpu": "1"}}}


def test_the_schema_is_current():
    assert schema.FILE.read_text() == podspec_schema.generate(), "run python -m hack.podspec_schema"


@SEEDED
@given(podspecs, podspecs)
def test_merging_changes_no_input_keeps_the_order_and_is_idempotent(base, overlay):
    base, before = merge({}, base), copy.deepcopy((merge({}, base), overlay))
    merged = merge(base, overlay)
    assert (base, overlay) == before
    assert merge(merged, overlay) == merged
    assert merge(base, {}) == base
    for key in ("containers", "volumes"):
        names = [item["name"] for item in (*base.get(key, ()), *overlay.get(key, ()))]
        assert [item["name"] for item in merged.get(key, ())] == list(dict.fromkeys(names))


def test_what_go_writes_for_unset_erases_nothing():
    zero = {"name": "", "image": "", "resources": {}, "args": [], "env": None}
    assert merge_container(CONTAINER, zero) == CONTAINER
    base = {"containers": [CONTAINER], "hostname": "h"}
    for containers in (None, [], [zero], [{**zero, "name": "py"}]):
        assert merge(base, {"containers": containers, "hostname": ""}) == base


def test_empty_values_that_mean_something_are_kept():
    overlay = {
        "nodeSelector": {"node-role.kubernetes.io/worker": ""},
        "volumes": [{"name": "v", "emptyDir": {}}],
        "containers": [{"name": "c", "args": [""], "env": [{"name": "E", "value": ""}]}],
        "enableServiceLinks": False,
        "securityContext": {"runAsUser": 0},
    }
    assert merge({"enableServiceLinks": True, "securityContext": {"runAsUser": 5}}, overlay) == overlay


@pytest.mark.parametrize(
    ("base", "overlay"),
    [
        ({"env": [{"name": "E", "value": "1"}]}, {"env": [{"name": "E", "valueFrom": {"fieldRef": {}}}]}),
        ({"env": [{"name": "E", "valueFrom": {"fieldRef": {}}}]}, {"env": [{"name": "E", "value": "1"}]}),
        (
            {"env": [{"name": "E", "valueFrom": {"fieldRef": {}}}]},
            {"env": [{"name": "E", "valueFrom": {"secretKeyRef": {"key": "k"}}}]},
        ),
        ({"lifecycle": {"preStop": {"sleep": {"seconds": 1}}}}, {"lifecycle": {"preStop": {"exec": {}}}}),
        (
            {"securityContext": {"seccompProfile": {"type": "Localhost", "localhostProfile": "p"}}},
            {"securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}},
        ),
        ({"command": ["a", "b"]}, {"command": ["c"]}),
    ],
)
def test_another_choice_replaces_the_first(base, overlay):
    assert merge_container(base, overlay) == overlay


def test_a_volume_changes_its_source_or_adds_to_it():
    base = {"volumes": [{"name": "v", "emptyDir": {"medium": "Memory"}}]}
    other = {"volumes": [{"name": "v", "configMap": {"name": "c"}}]}
    assert merge(base, other) == other
    [volume] = merge(base, {"volumes": [{"name": "v", "emptyDir": {"sizeLimit": "1Gi"}}]})["volumes"]
    assert volume["emptyDir"] == {"medium": "Memory", "sizeLimit": "1Gi"}


def test_a_probe_keeps_its_timing_with_a_new_handler_and_its_handler_with_new_timing():
    def merged(probe):
        base = {"livenessProbe": {"httpGet": {"port": 1}, "periodSeconds": 5}}
        return merge_container(base, {"livenessProbe": probe})["livenessProbe"]

    assert merged({"tcpSocket": {"port": 2}}) == {"tcpSocket": {"port": 2}, "periodSeconds": 5}
    assert merged({"periodSeconds": 9}) == {"httpGet": {"port": 1}, "periodSeconds": 9}


def test_tolerations_pull_secrets_and_host_aliases_are_united():
    def spec(*names):
        return {
            "tolerations": [{"key": name, "operator": "Exists"} for name in names],
            "imagePullSecrets": [{"name": name} for name in names],
            "hostAliases": [{"ip": "127.0.0.1", "hostnames": list(names)}],
        }

    assert merge(spec("a", "b"), spec("c", "b")) == spec("a", "b", "c")


def test_ports_are_told_apart_by_protocol():
    base = {"ports": [{"containerPort": 53, "protocol": "TCP"}]}
    udp = {"containerPort": 53, "protocol": "UDP"}
    merged = merge_container(base, {"ports": [udp, {"containerPort": 53, "name": "dns"}]})
    assert merged["ports"] == [{"containerPort": 53, "protocol": "TCP", "name": "dns"}, udp]


def test_unknown_fields_are_merged_too():
    assert merge({"future": {"a": 1}}, {"future": {"b": [2]}}) == {"future": {"a": 1, "b": [2]}}


@pytest.mark.parametrize(
    ("overlay", "cause"),
    [
        ({"containers": {"name": "a"}}, "podspec.containers must be a list, not a map"),
        ({"containers": [None]}, "podspec.containers[0] must be a map, not null"),
        ({"containers": [{"image": "i"}]}, "podspec.containers[0].name is required"),
        ({"containers": [{"name": ["a"]}]}, "podspec.containers[0].name must be a string"),
        ({"hostPID": "true"}, "podspec.hostPID must be true or false"),
        ({"priority": True}, "podspec.priority must be an integer"),
        ({"overhead": {"memory": "1GB"}}, "podspec.overhead.memory must be a quantity"),
        ({"volumes": [{"name": "v", "$patch": "delete"}]}, "podspec.volumes[0].$patch is a patch directive"),
    ],
)
def test_a_wrong_type_is_named(overlay, cause):
    with pytest.raises(Malformed, match=re.escape(cause)):
        merge({}, overlay)
