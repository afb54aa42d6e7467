"""Pool pods as they reach admission, and what the webhook's answer makes of them."""

import base64
import json

import jsonpatch

from shared.admission import AdmissionSettings
from shared.overlay import Overlay
from webhook.mutation import Mutation
from webhook.review import Reviewer


def pool_pod(podspec=None, *, external=False, grace=360, fetcher="builtin", labels=None, annotations=None):
    call = {"httpGet": {"path": f"/prestop/{grace}", "port": 8000, "scheme": "HTTP"}}
    hook = call if fetcher == "builtin" else {"sleep": {"seconds": grace}}
    common = {"lifecycle": {"preStop": hook}} if grace else {}
    limits = {"memory": "1Gi"}
    overlay = Overlay(podspec or {}, {"python": {"limits": limits}, "fetcher": {}}, external)
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "generateName": "pool-",
            "creationTimestamp": None,
            "labels": {"warmpool/pool": "pool", **(labels or {})},
            "annotations": {
                "warmpool/overlay": overlay.encode(),
                "warmpool/container": "python",
                "warmpool/fetcher": fetcher,
                **(annotations or {}),
            },
        },
        "spec": {
            "containers": [
                {
                    "name": "python",
                    "image": "py",
                    "resources": {"limits": limits, "requests": limits},
                    **common,
                },
                {"name": "fetcher", "image": "warmpool", "resources": {}, **common},
            ],
            "volumes": [{"name": "userfunc", "emptyDir": {}}],
            "terminationGracePeriodSeconds": grace,
            "serviceAccountName": "fission-fetcher",
            "serviceAccount": "fission-fetcher",
            "priority": 0,
            "preemptionPolicy": "PreemptLowerPriority",
        },
    }
    return json.loads(json.dumps(pod))


def review(pod, **request):
    request = {"uid": "u1", "kind": {"kind": "Pod"}, "operation": "CREATE", "object": pod, **request}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


def respond(pod, patch=None, **settings):
    reviewer = Reviewer(Mutation(AdmissionSettings(**settings), patch or {}))
    return json.loads(reviewer.answer(json.dumps(review(pod)).encode())[1])["response"]


def applied(pod, response):
    assert response["allowed"], response
    return jsonpatch.apply_patch(pod, json.loads(base64.b64decode(response.get("patch", "W10="))))


def admit(pod, patch=None, **settings):
    return applied(pod, respond(pod, patch, **settings))
