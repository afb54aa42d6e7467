import json
import subprocess
import sys

import pytest
import yaml

ENVIRONMENT = """\
apiVersion: fission.io/v1
kind: Environment
metadata: {name: python}
spec:
  version: 3
  runtime:
    image: python-env
    container: {name: "", resources: {}}
    podspec:
      terminationGracePeriodSeconds: 20
      containers:
        - name: python
          env: [{name: GREETING, value: "hé\\e[31m\\nthere"}]
"""


def preview(*argv, stdin=ENVIRONMENT, python=()):
    command = [sys.executable, *python, "-m", "warmpool", "preview", *map(str, argv)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60, env={})


def test_it_prints_a_manifest_under_the_changes(tmp_path):
    (tmp_path / "patch").write_text("nodeSelector: {pool: functions}")
    output = preview("-f", "-", "--pod-spec-patch", tmp_path / "patch", "-n", "team").stdout
    assert '#   + spec.nodeSelector: {"pool":"functions"}\n' in output
    assert "#   ~ spec.containers[fetcher].lifecycle.preStop.httpGet.path: " in output
    assert "\x1b" not in output
    pod = yaml.safe_load(output)
    assert (pod["kind"], pod["metadata"]["namespace"]) == ("Pod", "team")
    assert pod["spec"]["containers"][0]["env"] == [{"name": "GREETING", "value": "hé\x1b[31m\nthere"}]


def test_json_has_the_same_pod_and_the_controllers_flags_apply():
    flags = ("-f", "-", "--enable-istio", "--istio-revision", "canary", "--fetcher-image=mine")
    result = json.loads(preview(*flags, "-o", "json").stdout)
    assert result["pod"] == yaml.safe_load(preview(*flags).stdout)
    assert result["pod"]["spec"]["containers"][1]["image"] == "mine"
    assert {"op": "add", "field": "metadata.labels[istio.io/rev]", "old": None, "new": "canary"} in result[
        "changes"
    ]


def test_every_environment_is_found_among_other_documents(tmp_path):
    listed = {"kind": "List", "items": [yaml.safe_load(ENVIRONMENT.replace("python", "node"))]}
    (tmp_path / "list").write_text(json.dumps(listed), encoding="utf-16")
    output = preview(
        "-f", "-", "-f", tmp_path / "list", stdin=f"kind: Function\n---\n---\n{ENVIRONMENT}"
    ).stdout
    assert [pod["spec"]["containers"][0]["name"] for pod in yaml.safe_load_all(output)] == ["python", "node"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no Environment in standard input"),
        ("a: [", "not valid YAML"),
        ("just words", "must be an object"),
        ("kind: Environment", "metadata.name"),
        ("kind: Environment\na: !!binary /w==", "JSON cannot"),
        (
            ENVIRONMENT.replace("terminationGracePeriodSeconds: 20", "hostPID: true"),
            "runtime.podspec.hostPID",
        ),
        (ENVIRONMENT.replace("version: 3", "version: three"), "default/python: spec.version"),
        (ENVIRONMENT.replace("- name: python", "- name: pyhton"), "pyhton has no image"),
        (ENVIRONMENT.replace("{name: python}", "{name: python, labels: {a: [1]}}"), "metadata.labels.a"),
        (ENVIRONMENT + "  resources: {limits: {cpu: lots}}", "limits.cpu must be a quantity"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_refusal_is_one_line(text, cause):
    done = preview("-f", "-", stdin=text)
    assert (done.returncode, done.stdout) == (1, "")
    [line] = done.stderr.splitlines()
    assert cause in line


def test_it_imports_no_network_library():
    imported = preview("-f", "-", python=("-X", "importtime")).stderr
    assert "webhook.mutation" in imported
    assert "aiohttp" not in imported
    assert "kubernetes_asyncio" not in imported
