"""Answers an AdmissionReview. Only the creation of a pool pod is ever changed or denied."""

import base64
import functools
from typing import NamedTuple

import orjson

from shared import labels, logs, overlay, wire
from shared.wire import Json, Malformed
from webhook import diff
from webhook.mutation import Mutation

log = logs.Log(__name__)

API_VERSION = "admission.k8s.io/v1"

# The pods of a ReplicaSet arrive alike, so verdicts are remembered: about 4 MB of pods at the most.
REMEMBERED, LARGEST_REMEMBERED = 256, 16 * 1024


class Verdict(NamedTuple):
    result: str  # patched, unchanged, denied or ignored
    response: Json


_IGNORED = Verdict("ignored", {"allowed": True})


class Review:
    def __init__(self, body: bytes) -> None:
        review = wire.Fields(wire.request(body))
        self.request, self._version = review.child("request"), review.get("apiVersion", API_VERSION)
        if not self.request.get("uid", ""):
            raise Malformed("request.uid is missing: the body is not an AdmissionReview")

    def reply(self, response: Json) -> bytes:
        response = {"uid": self.request.get("uid", ""), **response}
        return orjson.dumps({"apiVersion": self._version, "kind": "AdmissionReview", "response": response})


class Reviewer:
    def __init__(self, mutation: Mutation) -> None:
        self._mutation = mutation
        self._remembered = functools.lru_cache(REMEMBERED)(self._decide)

    def answer(self, body: bytes) -> tuple[str, bytes]:
        """The result's name and the reply. Raises Malformed if `body` is not a review."""
        review = Review(body)
        result, response = self._verdict(review.request)
        return result, review.reply(response)

    def _verdict(self, request: wire.Fields) -> Verdict:
        if request.get("operation", "") != "CREATE" or request.child("kind").get("kind", "Pod") != "Pod":
            return _IGNORED
        pod = request.child("object")
        metadata = pod.child("metadata").raw
        pod_labels = metadata.get("labels")
        in_a_pool = isinstance(pod_labels, dict) and labels.POOL in pod_labels
        if not in_a_pool or request.raw.get("subResource"):
            return _IGNORED
        read = {key: metadata[key] for key in ("labels", "annotations") if key in metadata}
        try:
            key = orjson.dumps({"metadata": read, "spec": pod.raw.get("spec")})
        except orjson.JSONEncodeError:
            raise Malformed("request.object is nested too deeply") from None
        return self._remembered(key) if len(key) <= LARGEST_REMEMBERED else self._decide(key)

    def _decide(self, encoded: bytes) -> Verdict:
        pod = orjson.loads(encoded)
        pool = pod["metadata"]["labels"][labels.POOL]
        try:
            if pod["spec"] is None:
                raise Malformed("spec is missing")
            if len(encoded) > overlay.MAX_VALUES:  # else it cannot have that many
                wire.bounded(pod, "the pod", overlay.MAX_VALUES)
            admitted = self._mutation.admit(pod)
        except Malformed as error:
            log.warning("denied a pod", pool=pool, cause=str(error))
            status = {"code": 403, "reason": "Forbidden", "message": str(error)}
            return Verdict("denied", {"allowed": False, "status": status})
        response: Json = {"allowed": True}
        if admitted.warnings:
            log.warning("admitted a pod with warnings", pool=pool, warnings=admitted.warnings)
            response["warnings"] = admitted.warnings
        if patch := diff.json_patch(pod, admitted.pod):
            response |= {"patchType": "JSONPatch", "patch": base64.b64encode(orjson.dumps(patch)).decode()}
        return Verdict("patched" if patch else "unchanged", response)
