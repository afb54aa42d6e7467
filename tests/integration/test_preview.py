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


FUNCTION = """\
apiVersion: fission.io/v1
kind: Function
metadata:
  name: report
  creationTimestamp: null
  annotations: {warmpool/headroom: 1}
spec:
  environment: {name: python}
  package: {packageref: {name: report}}
"""


@pytest.mark.parametrize(
    "text",
    [
        FUNCTION,
        FUNCTION.replace("headroom: 1", "headroom: "),
        FUNCTION + "  env: [{name: A}]\n  InvokeStrategy: {ExecutionStrategy: {ExecutorType: newdeploy}}",
    ],
)
def test_a_sound_function_needs_no_word_and_no_environment(text):
    done = preview("-f", "-", stdin=text)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (FUNCTION + "  resources: {limits: {memory: 512m}}", "512m is 0.512 bytes"),
        (FUNCTION + "  resources: {memory: 1Gi}", "belong under requests or limits"),
        (FUNCTION + "  concurency: 3", "the closest is concurrency"),
        (FUNCTION + "concurrency: 3", "concurrency is not a field of Function"),
        (FUNCTION + "  env: [{name: A}]", "spec.env is not supported"),
        (FUNCTION.replace("warmpool/", "warmpool.io/"), "the closest is warmpool/headroom"),
        (FUNCTION.replace("annotations", "labels"), "label warmpool/headroom is ignored"),
        (FUNCTION.replace("annotations", "annotation"), "did you mean annotations?"),
        (
            FUNCTION
            + "  provisionedConcurrency: {windows: [{start: '0 3 * * ? *', duration: 1h, target: 1}]}",
            "looks like AWS's form",
        ),
        ("kind: Package\nmetadata: {name: report}\nspec: {deploymnt: {}}", "the closest is deployment"),
    ],
)
def test_a_slip_in_a_function_or_package_is_named_before_it_is_applied(text, warning):
    done = preview("-f", "-", stdin=text)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 0 and " report: " in line and warning in line


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (FUNCTION + "  concurrency: -1", "Function report: spec.concurrency must not be negative"),
        (FUNCTION.replace("{warmpool/headroom: 1}", "[a]"), "metadata.annotations"),
        (FUNCTION.replace("kind: Function", "kind: function"), "write kind Function of fission.io/v1"),
        (FUNCTION.replace("creationTimestamp: null", "namespace: Team_A"), "metadata.namespace 'Team_A'"),
        ("", "no Environment, Function or Package in standard input"),
        ("a: [", "not valid YAML"),
        ("just words", "must be an object"),
        ("kind: Environment", "metadata.name"),
        (ENVIRONMENT.replace("kind: Environment", "kind: Enviroment"), "write kind Environment"),
        (ENVIRONMENT.replace("fission.io", "fision.io"), "write kind Environment of fission.io/v1"),
        ("kind: Environment\na: !!binary /w==", "JSON cannot"),
        (
            ENVIRONMENT.replace("terminationGracePeriodSeconds: 20", "hostPID: true"),
            "runtime.podspec.hostPID",
        ),
        (ENVIRONMENT.replace("resources: {}", "ports: [{containerPort: 1, hostPort: 1}]"), "rule hostPort"),
        (ENVIRONMENT.replace("version: 3", "version: three"), "default/python: spec.version"),
        (ENVIRONMENT.replace("- name: python", "- name: pyhton"), "pyhton has no image"),
        (ENVIRONMENT.replace("{name: python}", "{name: python, labels: {a: [1]}}"), "metadata.labels.a"),
        *(
            (ENVIRONMENT.replace("{name: python}", f"{{name: {name}}}"), "metadata.name")
            for name in ("Python", "python_3", "café")
        ),
        (ENVIRONMENT + "  resources: {limits: {cpu: lots}}", "limits.cpu must be a quantity"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_refusal_is_one_line(text, cause):
    done = preview("-f", "-", stdin=text)
    assert (done.returncode, done.stdout) == (1, "")
    [line] = done.stderr.splitlines()
    assert cause in line


def test_under_an_ascii_locale_an_accent_is_escaped(tmp_path):
    (tmp_path / "a.yaml").write_text(
        ENVIRONMENT.replace("{name: python}", "{name: python, annotations: {a: é}}")
    )
    command = [sys.executable, "-X", "utf8=0", "-m", "warmpool", "preview", "-f", tmp_path]
    done = subprocess.run(command, capture_output=True, check=True, env={"LC_ALL": "C"})
    assert yaml.safe_load(done.stdout)["metadata"]["annotations"]["a"] == "é"


def test_it_imports_no_network_library():
    imported = preview("-f", "-", python=("-X", "importtime")).stderr
    assert "webhook.mutation" in imported
    assert "aiohttp" not in imported
    assert "kubernetes_asyncio" not in imported


def names(output):
    return [pod["spec"]["containers"][0]["name"] for pod in yaml.safe_load_all(output)]


def test_folders_and_lists_of_files_are_read_as_by_kubectl(tmp_path):
    (tmp_path / "inner").mkdir()
    for name in ("a.yaml", "b.yml", "c.txt", "inner/d.yaml"):
        (tmp_path / name).write_text(ENVIRONMENT.replace("python", name.split(".")[0][-1]))
    (tmp_path / "other.json").write_text('{"apiVersion": "example.com/v1", "kind": "Environment"}')
    assert names(preview("-f", tmp_path).stdout) == ["a", "b"]
    assert names(preview("-R", "-f", tmp_path).stdout) == ["a", "b", "d"]
    several = preview("-f", f"{tmp_path}/c.txt,{tmp_path}/a.yaml", tmp_path / "inner")
    assert names(several.stdout) == ["c", "a", "d"]


def test_one_run_reports_every_refusal_and_warning_and_prints_the_other_pods(tmp_path):
    unsafe = ENVIRONMENT.replace("terminationGracePeriodSeconds: 20", "hostPID: true")
    (tmp_path / "a.yaml").write_text("---\n".join(unsafe.replace("python", name) for name in ("one", "two")))
    (tmp_path / "b.yaml").write_text("a: [")
    (tmp_path / "c.yaml").write_text(ENVIRONMENT + '  "pool\\esize": 1')
    done = preview("-f", tmp_path)
    assert (done.returncode, names(done.stdout)) == (1, ["python"])
    one, two, warning, broken = done.stderr.splitlines()
    assert "a.yaml: Environment default/one: runtime.podspec.hostPID" in one and "default/two" in two
    assert warning.endswith(r"spec.pool\x1bsize is not a field of EnvironmentSpec; did you mean poolsize?")
    assert "b.yaml: line 1" in broken


def test_a_patch_entry_that_reaches_no_pod_is_named(tmp_path):
    (tmp_path / "patch").write_text(
        "containers: [{name: runtime, tty: true}, {name: $runtime}, {name: fetcher}]"
    )
    done = preview("-f", "-", "--pod-spec-patch", tmp_path / "patch")
    [warning] = done.stderr.splitlines()
    assert done.returncode == 0 and "the patch's container runtime has no image" in warning
