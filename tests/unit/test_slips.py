"""Settings that Kubernetes takes, and that their author cannot have meant, are named and harm nothing."""

import json

import pytest

from controller.records import Environment, Function
from controller.records.resources import Resources
from hack import manifests
from shared.errors import one_line


def function(annotations=None, **spec):
    raw = manifests.function("f", "ns", "python")
    raw["metadata"] |= {"uid": "1", "annotations": annotations}
    return Function.parse(raw | {"spec": raw["spec"] | spec})


def with_window(**window):
    return function(
        {"warmpool/provisioned": json.dumps({"target": 1, "windows": [{"duration": "1h"} | window]})}
    )


@pytest.mark.parametrize(
    ("resources", "warning"),
    [
        ({"limits": {"memory": "512m"}}, "limits.memory is ignored: 512m is 0.512 bytes"),
        ({"requests": {"memory": 512}}, "requests.memory is ignored: 512 is 512 bytes"),
        ({"limits": {"cpu": "500M"}}, "limits.cpu is ignored: 500M is 5e+08 cores"),
        ({"limits": {"cpu": 500}}, "limits.cpu is ignored: 500 is 500 cores"),
        ({"memory": "1Gi"}, "resources.memory is ignored"),
        ({"limit": {"cpu": "1"}}, "resources.limit is ignored"),
    ],
)
def test_resources(resources, warning):
    parsed = function(resources=resources)
    assert parsed.resources == Resources() and warning in parsed.ignored[0]


def test_a_request_above_its_limit():
    parsed = function(resources={"requests": {"memory": "2Gi"}, "limits": {"memory": "128Mi"}})
    assert parsed.resources == Resources(memory_limit=128 * 2**20) and "above its limit" in parsed.ignored[0]


@pytest.mark.parametrize("kind", ["containers", "initContainers"])
def test_resources_in_a_podspec(kind):
    runtime = {
        "image": "python",
        "podspec": {kind: [{"name": "e", "resources": {"limits": {"memory": "1m"}}}]},
    }
    parsed = Environment.parse({"metadata": {"name": "e", "namespace": "ns"}, "spec": {"runtime": runtime}})
    assert parsed.ignored[0].startswith(f"spec.runtime.podspec.{kind}[0].resources.limits.memory: 1m is")


def test_an_environments_resources():
    spec = {"runtime": {"image": "python"}, "resources": {"limits": {"memory": "512m", "cpu": "500m"}}}
    parsed = Environment.parse({"metadata": {"name": "e", "namespace": "ns", "uid": "1"}, "spec": spec})
    (warning,) = parsed.ignored
    assert warning.startswith("spec.resources.limits.memory: 512m is 0.512 bytes")


@pytest.mark.parametrize(
    ("window", "warning"),
    [
        ({"start": "0 3 * * ? *", "target": 2}, "AWS"),
        ({"start": "CRON_TZ=UTC 0 18 ? * MON-FRI *", "target": 2}, "AWS"),
        ({"start": "* * * * *"}, "it has no target"),
        ({"start": "* * * * *", "target": None}, "it has no target"),
    ],
)
def test_a_window(window, warning):
    parsed = with_window(**window)
    assert parsed.provisioning.windows == () and warning in parsed.ignored[0]


@pytest.mark.parametrize("start", ["0 0 3 * * ?", "0 0 3 ? * mon", "TZ=UTC 0 3 ? * mon", "0 3 * * ?"])
def test_a_question_mark_in_its_place_is_fine(start):
    parsed = with_window(start=start, target=0)
    assert (len(parsed.provisioning.windows), parsed.ignored) == (1, ())


@pytest.mark.parametrize("prefix", ["warmpool.io/", "warmpool.", "warm-pool/", "warmpol/", "fission.io/"])
def test_an_annotation_under_a_near_name(prefix):
    name = f"{prefix}provisioned"
    (warning,) = function({name: "1", "example.com/provisioned": "1"}).ignored
    assert name in warning and warning.endswith("the closest is warmpool/provisioned")


def test_a_runtimes_page_of_html_becomes_its_title():
    page = "<!doctype html>\n<html lang=en>\n<title>500 Internal Server Error</title>\n<h1>Internal"
    assert one_line(f"it answered: {page}") == "it answered: 500 Internal Server Error"
    assert one_line("page = '<html>' + name\n  NameError") == "page = '<html>' + name NameError"
