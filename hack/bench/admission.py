"""Admissions per second over TLS, and the webhook's memory."""

import uuid

import orjson

from hack import ROOT
from hack.bench import bare, load, rates, usage
from hack.bench.report import Report
from hack.local.cluster import Cluster
from hack.local.space import Space
from shared import labels
from shared.wire import Json
from webhook.review import REMEMBERED

PATCH = ROOT / "examples/pod-spec-patch.yaml"
DIFFERENT = "every pod different"
MARK = "variant"  # in the Environment's name, and so in the pod's labels and containers, and in its podspec
PODSPEC = {"containers": [{"name": MARK, "env": [{"name": "NAME", "value": MARK}]}]}


async def run(report: Report, cluster: Cluster) -> None:
    async with Space(cluster) as space:
        await space.controller()
        await space.environment(MARK, poolsize=1, runtime={"podspec": PODSPEC})
        (pod,) = await space.warm(MARK, 1)
        (replica_set,) = await space.list("ReplicaSet")
    review = orjson.dumps(_review(pod, replica_set["spec"]["template"]))
    different = [review.replace(MARK.encode(), b"v%06d" % number) for number in range(4 * REMEMBERED)]
    report.line("a review", f"{len(review):,} bytes")

    webhook, plane = cluster.webhook, cluster.plane
    await webhook.start(f"--pod-spec-patch={PATCH}")
    assert webhook.process
    async with bare.running(cluster.folder, plane.certificate, plane.key) as (url, pid):
        jobs = {"bare aiohttp": load.Job(url, load.Posts("/mutate", different, b'"allowed"'), pid, plane.ca)}
        for label, reviews in (("pods of one pool", [review]), (DIFFERENT, different)):
            jobs[label] = load.Job(
                webhook.url, load.Posts("/mutate", reviews, b'"patch"'), webhook.process.pid, plane.ca
            )
        runs = await rates.compare(report, jobs)
    baseline = runs.pop("bare aiohttp")
    for label, ours in runs.items():
        ratio = rates.ratio(ours, baseline)
        if label == DIFFERENT:
            report.line(f"admissions, {label}", f"{ratio:.2f} times the bare handler")
        else:
            report.verdict(
                f"admissions, {label}: {ratio:.2f} times the bare handler", "at least 0.5", ratio >= 0.5
            )
    peak = usage.megabytes(webhook.process.pid, "VmHWM")
    report.verdict(f"webhook memory: {peak:.1f} MB at its peak", "at most 60 MB", peak <= 60)
    await webhook.start()


def _review(pod: Json, template: Json) -> Json:
    """The pod as it was before admission, scheduling and the controller's hold."""
    metadata = {key: pod["metadata"][key] for key in ("generateName", "namespace", "ownerReferences")}
    metadata["managedFields"] = [
        entry for entry in pod["metadata"]["managedFields"] if entry["manager"] == "kube-controller-manager"
    ]
    assert labels.STAMP not in template["metadata"]["annotations"]
    spec = {key: value for key, value in pod["spec"].items() if key != "nodeName"} | template["spec"]
    kind, resource = (
        {"group": "", "version": "v1", "kind": "Pod"},
        {"group": "", "version": "v1", "resource": "pods"},
    )
    request = {
        "uid": str(uuid.uuid4()),
        "kind": kind,
        "resource": resource,
        "requestKind": kind,
        "requestResource": resource,
        "namespace": metadata["namespace"],
        "operation": "CREATE",
        "userInfo": {"username": "system:serviceaccount:kube-system:replicaset-controller"},
        "object": {
            "kind": "Pod",
            "apiVersion": "v1",
            "metadata": metadata | template["metadata"],
            "spec": spec,
        },
    }
    return {"kind": "AdmissionReview", "apiVersion": "admission.k8s.io/v1", "request": request}
