import json
import re

import pytest

from shared.errors import UserError
from shared.podspec import patch_file

YAML = "securityContext:\n  fsGroup: 10001\n  runAsNonRoot: true\nnodeSelector:\n  team: café\n"
PATCH = {"securityContext": {"fsGroup": 10001, "runAsNonRoot": True}, "nodeSelector": {"team": "café"}}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "patch").write_bytes(content.encode() if isinstance(content, str) else content)
        return patch_file.load(str(tmp_path / "patch"))

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text",
    [YAML, f"# mine\n---\n{YAML}---\n", json.dumps(PATCH, indent="\t")],
    ids=["yaml", "marked", "json"],
)
def test_a_patch_is_the_same_however_it_was_saved(load, text, newline, encoding):
    assert load(text.replace("\n", newline).encode(encoding)) == PATCH


@pytest.mark.parametrize(
    "text", ["", "\ufeff", "\r\n", "# none yet\n", "---\n", "null\n", "{}", "containers: []"]
)
def test_an_empty_patch_is_no_patch(load, text):
    assert load(text) == patch_file.load("") == {}


def test_free_text_may_be_unquoted_as_in_fission(load):
    patch = load(
        "nodeSelector: {gpu: true, since: 2024-01-02}\ndnsConfig: {options: [{name: ndots, value: 2}]}"
    )
    assert patch["nodeSelector"] == {"gpu": "true", "since": "2024-01-02"}
    assert patch["dnsConfig"]["options"] == [{"name": "ndots", "value": "2"}]


def test_fields_may_be_in_any_case_as_in_fission(load):
    patch = load("NodeSelector: {Team: a, 1: b}\nContainers: [{NAME: 7, workingdir: /w}]")
    assert patch == {
        "nodeSelector": {"Team": "a", "1": "b"},
        "containers": [{"name": "7", "workingDir": "/w"}],
    }


def test_a_fraction_in_place_of_text_is_read_as_in_fission_with_a_warning(tmp_path):
    (path := tmp_path / "patch").write_text("nodeSelector: {version: 1.10}")
    warnings = []
    assert patch_file.load(str(path), warnings.append) == {"nodeSelector": {"version": "1.1"}}
    assert warnings == [f"{path}: nodeSelector.version is a number, and is read as '1.1'; quote it"]


def test_anchors_work(load):
    patch = load("containers:\n- &a {name: a, tty: true}\n- {<<: *a, name: b}")
    assert patch["containers"][1] == {"name": "b", "tty": True}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("nodeselecter: {}", "nodeselecter is not a field of PodSpec; did you mean nodeSelector?"),
        ("hostname: a\nHostName: b", "hostname is given twice"),
        ("containers: [{name: a, resources: {limit: {}}}]", "containers[0].resources.limit is not a field"),
        ("spec: {hostname: a}", "write a bare PodSpec"),
        ("env: []", "belongs in an entry of `containers`"),
        ("securityContext: {runAsUser: '1'}", "securityContext.runAsUser must be an integer, not a string"),
        ("nodeSelector: {~: a}", "line 1: a key of this map is null"),
        ("priority: 99999999999999999999", "priority is out of range"),
        ("volumes: [{emptyDir: {medium: Memory}}]", "volumes[0].name is required"),
        ("- a", "the document must be a map"),
        ("hostname: a\nhostname: b", "hostname is given twice"),
        ('{"hostname": "a", "hostname": "b"}', "hostname is given twice"),
        ("hostname: a\n---\nsubdomain: b", "2 documents"),
        ("a:\n\tb: c", "line 2"),
        (b"\nhostname: caf\xe9", "line 2: is not UTF-8"),
        ('{"hostname": "\\ud800"}', "surrogate"),
        ("a: &a [*a]", "limit"),
        pytest.param(BOMB, "limit", id="aliases"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param("#" * (5 << 20), "limit", id="large"),
    ],
)
def test_a_mistake_is_named(load, content, cause):
    with pytest.raises(UserError, match=f"patch: .*{re.escape(cause)}"):
        load(content)
