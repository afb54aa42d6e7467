"""Works out an Environment's Deployment and pod with no cluster."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from controller.leader.pool import cautions, deployable, template
from controller.records import Environment
from controller.settings import Settings
from shared.labels import FETCHER_ACCOUNT
from shared.podspec import patch_file, schema
from shared.podspec.spelling import Reading
from shared.wire import Fields, Json, Malformed
from warmpool.commands.preview.files import Manifest
from webhook.mutation import Mutation

NO_UID = "00000000-0000-0000-0000-000000000000"


@dataclass
class Preview:
    source: str
    manifest: Json  # the Environment, as `fission spec apply` would send it
    environment: Environment
    warnings: list[str]
    refusal: str = ""
    base: Json = field(default_factory=dict)  # the pod before any podspec or patch
    templates: list[Json] = field(default_factory=list)  # for its Deployment, in the order they are tried
    pod: Json = field(default_factory=dict)


class Previewer:
    def __init__(self, settings: Settings, patch: Json, namespace: str) -> None:
        self.settings = settings
        self._patch = patch
        self._namespace = namespace
        self.mutation = Mutation(settings, patch)

    def offline(self, manifest: Manifest) -> Preview:
        """With a check for the commonest mistakes, in place of the API server's."""
        preview = self.start(manifest)
        self.admit(preview, self.settings.fetcher_service_account or FETCHER_ACCOUNT)
        if not preview.refusal:
            preview.refusal = next(_missing_images(preview.pod["spec"]), "")
            preview.warnings += _missing_volumes(preview.pod["spec"])
        return preview

    def start(self, manifest: Manifest) -> Preview:
        raw = _as_stored(manifest.raw, self._namespace)
        environment = Environment.parse(raw)
        warnings = list(cautions.of(environment, self._patch))
        return Preview(manifest.source, Reading(raw, "Environment").value, environment, warnings)

    def admit(self, preview: Preview, account: str) -> None:
        settings, environment = self.settings, preview.environment
        key_id = "preview" if settings.auth_secret or settings.auth_secret_name else ""
        try:
            schema.read(preview.manifest["metadata"], "ObjectMeta", "metadata")
            base = template.pod_template(
                environment, settings, account=account, key_id=key_id, patch=self._patch
            )
            preview.templates = deployable.templates(base, settings, self._patch)
            first = self.pod_of(environment, preview.templates[0])
            preview.base = {**first, "spec": base["spec"]}
            admitted = self.mutation.admit(first)
            preview.pod = admitted.pod
            preview.warnings += admitted.warnings
        except Malformed as error:
            preview.refusal = str(error)

    def pod_of(self, environment: Environment, pod_template: Json) -> Json:
        """As a ReplicaSet would send it."""
        metadata = {
            "generateName": f"{template.pool_name(environment.key)}-",
            "namespace": self.settings.pool_namespace(environment.key.namespace),
            **pod_template["metadata"],
        }
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_template["spec"]}


def unmatched(patch: Json, previews: list[Preview]) -> list[str]:
    """The patch's containers that no pod has. Each is for another Environment, or is misspelt."""
    specs = [preview.pod["spec"] for preview in previews if preview.pod]
    used = {patch_file.RUNTIME, *(item["name"] for spec in specs for item in deployable.containers(spec))}
    return [item["name"] for item in deployable.containers(patch) if specs and item["name"] not in used]


def _as_stored(raw: Json, namespace: str) -> Json:
    """With the namespace and the UID that the API server would give it."""
    metadata = Fields(raw).child("metadata").raw
    given = Reading(metadata, "ObjectMeta").value
    missing = {key: value for key, value in (("namespace", namespace), ("uid", NO_UID)) if not given.get(key)}
    return {**{k: v for k, v in raw.items() if k.lower() != "metadata"}, "metadata": metadata | missing}


def _missing_images(spec: Json) -> Iterator[str]:
    for container in deployable.containers(spec):
        if not container.get("image"):
            runtime = spec["containers"][0]["name"]
            yield f"container {container['name']} has no image; the runtime's is named {runtime}"


def _missing_volumes(spec: Json) -> Iterator[str]:
    volumes = {volume["name"] for volume in spec["volumes"]}
    for container in deployable.containers(spec):
        for mount in container.get("volumeMounts", ()):
            if mount.get("name") not in volumes:
                yield (
                    f"container {container['name']} mounts the volume {mount.get('name')}, which the pod"
                    " lacks; it is refused unless another webhook adds that"
                )
