"""Builds Fission's objects. Keyword arguments are fields of `spec`, and replace the defaults."""

import base64
import io
import time
import zipfile
from collections.abc import Mapping
from typing import Any

from shared import labels
from shared.wire import Json

HELLO = 'def main():\n    return "Hello, world!\\n"\n'

# One file's contents, or the files of a zip by name.
Code = str | bytes | Mapping[str, str]

# For an Environment whose functions share one pod
SHARED: Json = {"allowedFunctionsPerContainer": "infinite", "annotations": {labels.MULTI_FUNCTION: "true"}}


def environment(name: str, namespace: str, image: str, **spec: Any) -> Json:
    """`runtime` is merged with the image. `labels` and `annotations` go to the metadata, here and below."""
    runtime = {"image": image, **spec.pop("runtime", {})}
    return _fission("Environment", name, namespace, {"version": 3, "poolsize": 2, "runtime": runtime, **spec})


def package(name: str, namespace: str, environment: str, code: Code = HELLO, **spec: Any) -> Json:
    defaults = {"environment": {"name": environment, "namespace": namespace}, "deployment": literal(code)}
    return _fission("Package", name, namespace, defaults | spec)


def function(name: str, namespace: str, environment: str, entry: str = "main.main", **spec: Any) -> Json:
    """Its Package has the same name. `secrets` and `configmaps` may be bare names."""
    for key in {"secrets", "configmaps"} & spec.keys():
        spec[key] = [{"name": x, "namespace": namespace} if isinstance(x, str) else x for x in spec[key]]
    defaults = {
        "environment": {"name": environment, "namespace": namespace},
        "package": {"packageref": {"name": name, "namespace": namespace}, "functionName": entry},
        "InvokeStrategy": {"StrategyType": "execution", "ExecutionStrategy": {"ExecutorType": "poolmgr"}},
    }
    return _fission("Function", name, namespace, defaults | spec)


def literal(code: Code) -> Json:
    """A Package's `spec.deployment`."""
    return {"type": "literal", "literal": base64.b64encode(archive(code)).decode()}


def archive(code: Code) -> bytes:
    if isinstance(code, str | bytes):
        return code.encode() if isinstance(code, str) else code
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zipped:
        for name, text in code.items():
            zipped.writestr(name, text)
    return buffer.getvalue()


def time_trigger(function: Json, cron: str) -> Json:
    name, namespace = function["metadata"]["name"], function["metadata"]["namespace"]
    return _fission(
        "TimeTrigger", name, namespace, {"cron": cron, "functionref": {"type": "name", "name": name}}
    )


def version(function: Json, sequence: int, **changes: Any) -> Json:
    """Of the Function as it is now. `changes` go to the snapshot of its spec."""
    metadata = function["metadata"]
    spec = {
        "functionName": metadata["name"],
        "functionUID": metadata["uid"],
        "functionGeneration": metadata["generation"],
        "sequence": sequence,
        "snapshot": function["spec"] | changes,
    }
    return _fission("FunctionVersion", f"{metadata['name']}-v{sequence}", metadata["namespace"], spec)


def crd(kind: str, scope: str = "Namespaced") -> Json:
    """One of Fission's kinds that our chart leaves out, with any fields."""
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "fission.io",
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    return {"kind": "CustomResourceDefinition", "metadata": {"name": f"{plural}.fission.io"}, "spec": spec}


def pod_event(pod: Json, reason: str) -> Json:
    """An Event as Fission's fetcher writes it, for `WsConnectionStarted` or `NoActiveConnections`."""
    meta, now = pod["metadata"], time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": f"{meta['name']}.{time.time_ns():x}", "namespace": meta["namespace"]},
        "involvedObject": {"apiVersion": "v1", "kind": "Pod"}
        | {k: meta[k] for k in ("name", "namespace", "uid")},
        "reason": reason,
        "type": "Normal",
        "source": {"component": "fetcher"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }


def _fission(kind: str, name: str, namespace: str, spec: Json) -> Json:
    metadata: Json = {"name": name, "namespace": namespace}
    metadata |= {key: spec.pop(key) for key in ("labels", "annotations") if key in spec}
    return {"apiVersion": "fission.io/v1", "kind": kind, "metadata": metadata, "spec": spec}
