"""Seeded property tests of what reads a tenant's schedules, requests and objects."""

import copy
from datetime import UTC, datetime, timedelta

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller.records.cron import Cron
from shared.wire import Malformed
from tests.unit import parsers
from tests.unit.podspec.strategies import SEEDED

QUICK = settings(SEEDED, max_examples=120)

WINDOW = {"name": "w", "start": "TZ=Europe/Berlin 0 8 * * 1-5", "duration": "1h30m", "target": 2}
FUNCTION = {
    "environment": {"name": "e", "namespace": "n"},
    "package": {"functionName": "main", "packageref": {"name": "p", "resourceversion": "1"}},
    "secrets": [{"name": "s", "mountPath": "a/b"}],
    "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "poolmgr", "SpecializationTimeout": 9}},
    "resources": {"limits": {"cpu": "500m", "memory": "1Gi"}},
    "provisionedConcurrency": {"target": 1, "windows": [WINDOW]},
    "state": {"keyspace": "k", "sticky": {"header": "h"}},
    "streaming": {"idleTimeoutSeconds": 5},
    "idletimeout": 5,
}
CONTAINER = {
    "name": "a",
    "image": "i",
    "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}],
    "ports": [{"containerPort": 80}],
    "volumeMounts": [{"name": "v", "mountPath": "/v"}],
    "lifecycle": {"preStop": {"sleep": {"seconds": 500}}},
    "resources": {"limits": {"cpu": "1"}},
    "securityContext": {"runAsUser": 1, "capabilities": {"drop": ["ALL"]}},
}
PODSPEC = {
    "containers": [CONTAINER, {"name": "fetcher", "securityContext": {"runAsNonRoot": True}}],
    "volumes": [{"name": "w", "emptyDir": {}}],
    "securityContext": {"runAsUser": 0, "seLinuxOptions": {"type": "container_t"}},
    "hostAliases": [{"ip": "192.0.2.1", "hostnames": ["h"]}],
    "tolerations": [{"key": "k"}],
    "terminationGracePeriodSeconds": 600,
}
SPECS = [
    FUNCTION,
    {"version": 3, "poolsize": 1, "runtime": {"image": "i", "container": CONTAINER, "podspec": PODSPEC}},
    {"deployment": {"url": "http://s/v1/archive?id=1", "checksum": {"sum": "0"}, "oci": {"image": "i"}}},
    {"functionName": "f", "functionUID": "u", "functionGeneration": 1, "snapshot": FUNCTION, "version": "v"},
    {"cron": "*/5 * * * *", "functionref": {"name": "f"}},
]
STATUS = {"conditions": [{"type": kind, "message": "Revision a "} for kind in ("Ready", "Provisioned")]}
METADATA = {"name": "f", "namespace": "n", "uid": "u", "labels": {"fission.io/function-version": "v"}}
TAP = {"FnMetadata": METADATA, "FnExecutorType": "poolmgr", "ServiceURL": "http://192.0.2.1:8888"}
BODIES = [{"metadata": METADATA | {"generation": 1}, "spec": FUNCTION}, TAP, [TAP, TAP]]
ANNOTATIONS = [
    *(f"warmpool/{name}" for name in ("provisioned", "queue", "headroom", "min-size", "other")),
    *("sidecar.istio.io/userVolume", "sidecar.istio.io/userVolumeMount", "proxy.istio.io/config"),
]

words = st.sampled_from(["", "name", "Name", "../a", "a\n", "1e999", "nan", "fetcher", "é"])
junk = st.recursive(
    st.none() | st.booleans() | st.sampled_from([-1, 0, 1.5, 2**63, 1e300]) | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=4,
)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@st.composite
def spoiled(draw, *documents):
    """One of them, with junk in a few places."""
    root = [copy.deepcopy(draw(st.sampled_from(documents)))]
    for owner, key in draw(st.lists(st.sampled_from(list(places(root))), min_size=1, max_size=3)):
        owner[key] = draw(junk)
    return root[0]


def as_text(value):
    return value if isinstance(value, str) else orjson.dumps(value).decode()


@QUICK
@given(
    spoiled(*SPECS),
    spoiled(STATUS),
    st.dictionaries(st.sampled_from(ANNOTATIONS), junk.map(as_text), max_size=1),
)
def test_any_stored_object_gives_a_record(spec, status, annotations):
    parsers.records(parsers.stored(spec, status, annotations))


@QUICK
@given(spoiled(*BODIES).map(orjson.dumps) | st.binary())
def test_any_request_is_read_or_refused(body):
    parsers.request(body)


fields = st.sampled_from(
    ["*", "?", "0", "1", "2", "6", "29", "*/2", "1-5", "5/7", "2,30", "feb", "sun", "5-1"]
)
zones = st.sampled_from(["", "TZ=Europe/Berlin ", "CRON_TZ=Australia/Lord_Howe ", "TZ=Europe ", "TZ=../a "])


@QUICK
@given(zones, st.lists(fields, min_size=5, max_size=6).map(" ".join) | st.text(), st.integers(0, 366 * 24))
def test_any_schedule_is_refused_or_fires_at_one_next_time(zone, text, hours):
    parsers.cron(zone + text, parsers.NOW + hours * 3600)


@pytest.mark.parametrize("zone", ["__init__/x", "Europe/__init__/a", "Europe", "UTC/a"])
def test_a_zone_that_names_another_file_of_the_database_is_unknown(zone):
    with pytest.raises(Malformed, match="not a known time zone"):
        Cron.parse(f"TZ={zone} @daily")


def some(first, last):
    return st.none() | st.sets(st.integers(first, last), min_size=1, max_size=3)


@QUICK
@given(st.integers(0, 59), st.integers(0, 23), some(1, 28), some(1, 12), some(0, 6))
def test_a_schedule_fires_when_a_walk_through_the_calendar_says(minute, hour, days, months, weekdays):
    def matches(time):
        by_day = [
            value in allowed
            for value, allowed in ((time.day, days), (time.isoweekday() % 7, weekdays))
            if allowed
        ]
        return (not months or time.month in months) and (not by_day or any(by_day))

    first = datetime.fromtimestamp(parsers.NOW, UTC).replace(hour=hour, minute=minute, second=0)
    times = (first + timedelta(count) for count in range(400))
    expected = next(time.timestamp() for time in times if time.timestamp() > parsers.NOW and matches(time))
    lists = " ".join(",".join(map(str, values or "*")) for values in (days, months, weekdays))
    assert Cron.parse(f"{minute} {hour} {lists}").next_after(parsers.NOW) == expected
