"""Which volume holds a function's code in a pool pod, with staging and without."""

import pytest

from controller.leader.pool import template
from controller.records import Environment
from controller.settings import Settings
from shared.podspec.safety import STATE_VOLUME


def code_mounts(runtime=None, patch=None, **settings):
    raw = {
        "metadata": {"name": "e", "namespace": "n", "uid": "u"},
        "spec": {"runtime": {"image": "i", **(runtime or {})}},
    }
    pod = template.pod_template(Environment.parse(raw), Settings(**settings), patch=patch)
    return [
        [mount for mount in container["volumeMounts"] if mount["name"] in (STATE_VOLUME, "userfunc")]
        for container in pod["spec"]["containers"]
    ]


def test_the_runtime_gets_only_one_folder_of_the_volume_in_which_the_fetcher_stages():
    code = {"name": STATE_VOLUME, "subPath": "userfunc", "mountPath": "/userfunc"}
    assert code_mounts() == [[code], [code, {"name": STATE_VOLUME, "mountPath": "/var/run/warmpool"}]]


SIDECAR = {
    "containers": [{"name": "s", "image": "s", "volumeMounts": [{"name": "userfunc", "mountPath": "/c"}]}]
}


@pytest.mark.parametrize(
    "case",
    [
        {"runtime": {"podspec": SIDECAR}},
        {"runtime": {"podspec": {"volumes": [{"name": "userfunc", "emptyDir": {"medium": "Memory"}}]}}},
        {"patch": SIDECAR},
        {"staging_budget": 0},
        {"fetcher": "fission", "fetcher_image": "theirs"},
    ],
)
def test_whoever_counts_on_the_plain_volume_gets_it(case):
    runtime, fetcher = code_mounts(**case)
    assert runtime[0] == fetcher[0] == {"name": "userfunc", "mountPath": "/userfunc"}
