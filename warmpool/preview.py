"""`warmpool preview`: an Environment's pod, from the controller's template and the webhook's mutation."""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any

import orjson
import yaml

from controller.pools import template
from controller.records import Environment
from controller.settings import Settings
from shared import settings
from shared.errors import UserError, printable
from shared.podspec import documents, patch_file, schema
from shared.wire import Fields, Json, Malformed
from webhook import diff
from webhook.mutation import Mutation

NO_UID = "00000000-0000-0000-0000-000000000000"


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "warmpool preview",
        description="Shows the pod that an Environment gets, and what admission changed. Needs no cluster.",
        epilog="Flags and variables of `warmpool controller` apply too: --enable-istio, --allow-unsafe, ...",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("-f", "--filename", action="append", required=True, metavar="FILE", help="Manifests; - for stdin")
    add("--pod-spec-patch", metavar="FILE", help="The operator's PodSpec patch")
    add("-n", "--namespace", default="default", help="Namespace of Environments that name none")
    add("-o", "--output", choices=("yaml", "json"), default="yaml")
    options, rest = parser.parse_known_args(argv)
    if options.pod_spec_patch is not None:
        rest.append(f"--pod-spec-patch={options.pod_spec_patch}")
    config = settings.load(Settings, "preview", rest)
    if [*options.filename, config.pod_spec_patch].count("-") > 1:
        raise UserError("standard input can be read only once")
    mutation = Mutation(config, patch_file.load(config.pod_spec_patch))

    previews = []
    for path in options.filename:
        try:
            for raw in _environments(documents.load(path), options.namespace):
                previews.append(preview(Environment.parse(raw), config, mutation))
        except Malformed as error:
            raise UserError(f"{documents.name(path)}: {error}") from None
    if not previews:
        raise UserError(f"no Environment in {', '.join(map(documents.name, options.filename))}")
    print(
        "\n".join(map(_json, previews)) if options.output == "json" else "\n---\n".join(map(_yaml, previews))
    )
    return 0


def preview(environment: Environment, config: Settings, mutation: Mutation) -> Json:
    try:
        signed = config.auth_secret or config.auth_secret_name
        account = config.fetcher_service_account or template.ACCOUNT
        base = template.pod_template(environment, config, account=account, key_id="preview" if signed else "")
        metadata = {
            "generateName": f"{template.pool_name(environment.key)}-",
            "namespace": config.pool_namespace(environment.key.namespace),
            **base["metadata"],
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": base["spec"]}
        schema.read(base["spec"], "PodSpec", "spec")  # as the API server does before admission
        admitted = mutation.admit(pod)
        _require_images(admitted.pod["spec"])
    except Malformed as error:
        raise Malformed(f"Environment {environment.key}: {error}") from None
    return {
        "environment": str(environment.key),
        "pod": admitted.pod,
        "changes": [
            {"op": op, "field": _field(admitted.pod, path), "old": old, "new": new}
            for op, path, old, new in diff.changes(pod, admitted.pod)
        ],
        "warnings": admitted.warnings,
    }


def _environments(found: list[object], namespace: str) -> Iterator[Json]:
    """As the API server would return them. Other kinds are passed over, and lists are opened."""
    for document in found:
        fields = Fields(document, "a document")
        kind = fields.get("kind", "")
        if kind in ("List", "EnvironmentList"):
            yield from _environments([item.raw for item in fields.children("items")], namespace)
        elif kind == "Environment":
            try:
                raw = orjson.loads(orjson.dumps(document))
            except orjson.JSONEncodeError as error:
                raise Malformed(f"an Environment holds what JSON cannot: {error}") from None
            metadata = Fields(raw).child("metadata")
            name = metadata.get("name", "")
            if not name:
                raise Malformed("an Environment has no metadata.name")
            identity = {
                "name": name,
                "namespace": metadata.get("namespace", "") or namespace,
                "uid": metadata.get("uid", "") or NO_UID,
            }
            yield {**raw, "metadata": metadata.raw | identity}


def _require_images(spec: Json) -> None:
    """The commonest mistake in a podspec, which the API server would find only after admission."""
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        if not container.get("image"):
            runtime = spec["containers"][0]["name"]
            raise Malformed(f"container {container['name']} has no image; the runtime's is named {runtime}")


def _field(pod: Json, path: tuple[str | int, ...]) -> str:
    """Such as spec.containers[python].env, with list entries by name where they have one."""
    text = ""
    value: Any = pod
    for part in path:
        inner = value[part] if isinstance(part, int) else value.get(part)
        if isinstance(part, int):
            text += f"[{inner.get('name', part) if isinstance(inner, dict) else part}]"
        else:
            text += f".{part}" if part.isidentifier() else f"[{part}]"
        value = inner
    return text.lstrip(".")


def _json(result: Json) -> str:
    return orjson.dumps(result, option=orjson.OPT_INDENT_2).decode()


def _yaml(result: Json) -> str:
    """The changes are comments, so that the whole is a manifest."""
    lines = [f"Environment {result['environment']}. Admission changed:"]
    for change in result["changes"]:
        old, new = orjson.dumps(change["old"]).decode(), orjson.dumps(change["new"]).decode()
        sign, value = {"add": ("+", new), "remove": ("-", old)}.get(change["op"], ("~", f"{old} -> {new}"))
        lines.append(f"  {sign} {change['field']}: {value}")
    lines += [f"Warning: {warning}" for warning in result["warnings"]]
    pod = orjson.loads(orjson.dumps(result["pod"]))  # parts that it shares would be written as aliases
    comments = "".join(f"# {printable(line)}\n" for line in lines)
    return comments + yaml.safe_dump(pod, sort_keys=False, width=1 << 30).rstrip("\n")
