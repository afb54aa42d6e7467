"""Each message, against the bytes that release 0.2.0 and Fission send, and on random input."""

import contextlib
import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fetcher import archives
from shared import protocol
from shared.protocol import Addressee, Fence, Fenced, Load, Mount, Prune, Pruned, Reference, Stage, StateToken
from shared.wire import Malformed

TO = Addressee("uid", 7)
ARCHIVE = {"url": "http://storage/a", "checksum": {"type": "sha256", "sum": "00"}}
IMAGE = {"oci": {"image": "a", "digest": "", "subPath": "b", "imagePullSecrets": [{"name": "c"}]}}
LOAD = Load(
    package=Reference("team", "code"),
    package_version="12",
    filename="deployarchive",
    secrets=(Mount(Reference("team", "a")), Mount(Reference("team", "b"), "c/d")),
    runtime=protocol.runtime_request(Reference("team", "hello"), "f", 2, "hello.main", 3),
    to=TO,
    archive=ARCHIVE,
    timeout=120,
    state_token=StateToken("team", "cart", "hunter2"),
)
FISSIONS_PART = {
    "FetchReq": {
        "fetchType": 1,
        "package": {"namespace": "team", "name": "code", "resourceVersion": "12"},
        "url": "",
        "storagesvcurl": "",
        "filename": "deployarchive",
        "secretList": [
            {"namespace": "team", "name": "a"},
            {"namespace": "team", "name": "b", "mountPath": "c/d"},
        ],
        "configMapList": None,
        "keeparchive": False,
    },
    "LoadReq": {
        "filepath": "/userfunc/deployarchive",
        "functionName": "hello.main",
        "url": "",
        "FunctionMetadata": {"namespace": "team", "name": "hello", "uid": "f", "generation": 2},
        "envVersion": 3,
    },
}
HEAD = {"podUID": "uid", "epoch": 7}
TOKEN = {"namespace": "team", "keyspace": "cart", "token": "hunter2"}
MESSAGES = [
    (
        LOAD,
        FISSIONS_PART | {"Warmpool": HEAD | {"archive": ARCHIVE, "timeoutSeconds": 120, "stateToken": TOKEN}},
    ),
    (replace(LOAD, to=None, archive={}, timeout=0, state_token=None), FISSIONS_PART),
    (Stage(TO, IMAGE, True, 9), HEAD | {"archive": IMAGE, "keepArchive": True, "budgetBytes": 9}),
    (Prune(TO, frozenset("ba")), HEAD | {"keep": ["a", "b"]}),
    (Fence(TO), HEAD),
    (Pruned(2), {"spared": 2}),
    (Fenced(False), {"used": False}),
    (Fenced(True, 2), {"used": True, "version": 2}),
]


@pytest.mark.parametrize(("message", "sent"), MESSAGES)
def test_a_message_keeps_its_format_and_may_gain_keys(message, sent):
    assert json.loads(message.write()) == sent
    assert type(message).read(json.dumps(sent | {"later": 1}).encode()) == message
    assert "hunter2" not in repr(message)


def test_fissions_fetcher_gets_nothing_of_ours():
    assert json.loads(replace(LOAD, to=None).write()) == FISSIONS_PART


def test_a_pod_is_unused_only_if_it_says_so():
    assert Fenced.read(b"{}").used


@pytest.mark.parametrize("release", ["v1.18.0", "v1.27.0"])
def test_the_load_of_fissions_executor_is_read_and_its_runtime_part_passed_on_whole(release):
    file = Path(__file__).parents[1] / "fixtures/fission" / release / "executor-specialize.json"
    body = json.loads(file.read_text())[0]["body"]
    load = Load.read(body.encode())
    assert (load.to, load.package, load.environment_version) == (None, ("default", "reader"), 3)
    assert json.loads(load.write())["LoadReq"] == json.loads(body)["LoadReq"]


def places(value):
    """Every container within it, with each of its keys."""
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("a./\\\0é", max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "url"]), inner),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(VALUES | st.sampled_from(["", ".", "..", "/a", "a/..", "../a", "a/b", "a\0", -1]))
def test_an_order_with_any_value_changed_is_refused_or_safe_and_survives_a_round_trip(value):
    for message, whole in MESSAGES[:5]:
        for within, key in list(places(sent := json.loads(json.dumps(whole)))):
            before, within[key] = within[key], value
            check(type(message), sent)
            within[key] = before


def check(kind, sent):
    try:
        order = kind.read(json.dumps(sent).encode())
    except Malformed:
        return
    assert kind.read(order.write()) == order
    if kind is Load:
        mounts = order.secrets + order.config_maps
        for name in (order.filename, *(mount.path or str(mount.source.within("a")) for mount in mounts)):
            assert "\0" not in name and not {"", ".", ".."} & set(name.split("/"))
    with contextlib.suppress(Malformed):
        archives.parse(getattr(order, "archive", {}))
