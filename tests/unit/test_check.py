"""The annotation `warmpool/check`, as authors write it."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from yarl import URL

from controller.records import Function
from controller.records.check import MAX_LENGTH, Check
from shared import labels
from shared.wire import Malformed
from tests.unit.parsers import stored
from tests.unit.podspec.strategies import SEEDED

AS_JSON = ("Content-Type", "application/json")


@pytest.mark.parametrize(
    ("text", "check"),
    [
        ("/health?deep=1", Check("/health?deep=1")),
        ("{}", Check("/")),
        ('{"Path": "/a", "METHOD": "head", "headers": null, "body": null}', Check("/a", "HEAD")),
        ('{"body": "caf\\u00e9"}', Check("/", "POST", (), "café".encode())),
        ('{"body": ""}', Check("/", "POST")),
        ('{"body": {"a": [1]}}', Check("/", "POST", (AS_JSON,), b'{"a":[1]}')),
        ('{"body": false, "method": "PUT"}', Check("/", "PUT", (AS_JSON,), b"false")),
        (
            '{"body": 0, "headers": {"content-type": "a/b"}}',
            Check("/", "POST", (("content-type", "a/b"),), b"0"),
        ),
    ],
)
def test_a_path_or_json_becomes_a_request(text, check):
    assert Check.parse(text) == check


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("health", "must start with a slash"),
        ("GET /health", "must start with a slash"),
        ("http://elsewhere.invalid/", "must start with a slash"),
        ("/a\r\nX: y", "one line"),
        ("{path: /health}", "neither a path nor JSON"),
        ('{"url": "/"}', "no field 'url'"),
        ('{"path": 1}', "path must be a string"),
        ('{"path": "/a", "Path": "/b"}', "more than once"),
        ('{"method": ""}', "not a method"),
        ('{"method": "connect"}', "not a method"),
        ('{"method": "GET /"}', "not a method"),
        ('{"headers": []}', "headers must be an object"),
        ('{"headers": {"X-Count": 1}}', "X-Count must be a string"),
        ('{"headers": {"a b": "c"}}', "cannot be sent"),
        ('{"headers": {"a": "b\\nc: d"}}', "cannot be sent"),
        ('{"headers": {"Content-Length": "1"}}', "cannot be sent"),
        ('{"body": ' + "[" * 40 + "]" * 40 + "}", "nested"),
        ("/" * (MAX_LENGTH + 1), "longer than"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_named_and_leaves_the_function_usable(text, cause):
    spec = {"environment": {"name": "e"}, "package": {"packageref": {"name": "p"}}}
    function = Function.parse(stored(spec, annotations={labels.CHECK: text}))
    assert (function.check, function.error) == (None, "")
    assert [labels.CHECK in problem and cause in problem for problem in function.ignored] == [True]


def test_the_spaces_of_a_yaml_block_change_nothing():
    for text in ("/health\n", ' {\n  "path": "/health"\n}\n'):
        assert Function.parse(stored({}, annotations={labels.CHECK: text})).check == Check("/health")


TEXTS = st.text(max_size=8) | st.text("/@:#?%[]. \\aé", max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXTS, inner, max_size=2),
    max_leaves=4,
)
PATHS = TEXTS.map("/".__add__)
NAMES = st.sampled_from(["Host", "expect", "X-A", "x-a", "Content-Type", "Authorization", "user-agent"])
FIELDS = {
    "path": PATHS,
    "method": st.sampled_from(["get", "HEAD", "Post", "OPTIONS", "DELETE"]),
    "headers": st.dictionaries(NAMES, TEXTS, max_size=3),
    "body": VALUES,
}
CHECKS = PATHS | st.fixed_dictionaries({}, optional=FIELDS).map(json.dumps)
ANYTHING = TEXTS | st.dictionaries(st.sampled_from([*FIELDS, "Body", ""]), VALUES).map(json.dumps)


@settings(SEEDED, max_examples=400)
@given(CHECKS | ANYTHING)
def test_any_text_is_refused_or_is_one_request_that_stays_with_its_pod(text):
    try:
        check = Check.parse(text)
    except Malformed:
        return
    url = URL(f"http://192.0.2.1:8888{check.path}")
    assert (url.host, url.port, url.user) == ("192.0.2.1", 8888, None)
    head = [check.method, url.raw_path_qs, *(part for header in check.headers for part in header)]
    assert not {"\r", "\n", "\0"} & set("".join(head)) and " " not in check.method + url.raw_path_qs
    if text.startswith("{") and (body := json.loads(text).get("body")) and isinstance(body, str):
        assert check.body == body.encode()
    again = {**check._asdict(), "headers": dict(check.headers), "body": check.body.decode()}
    assert Check.parse(json.dumps(again)) == check
