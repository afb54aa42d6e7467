"""What is legal in an Environment's pod, but surely not meant."""

from collections.abc import Iterator

from controller.leader.pool import template
from controller.records import Environment
from controller.records.meta import amount, few
from shared.podspec import merge, patch_file
from shared.wire import Json, Malformed


def of(environment: Environment, patch: Json) -> tuple[str, ...]:
    """With all that the Environment itself says is ignored."""
    if environment.error:
        return environment.ignored
    try:
        podspec = merge.merge({}, environment.podspec)
        base = merge.merge_container({}, {"image": environment.image, "resources": environment.resources})
        runtime = merge.merge_container(base, environment.container)
        runtime["name"] = template.runtime_name(environment)
    except Malformed:  # it is refused, with that message
        return environment.ignored
    return (*environment.ignored, *few([*_copies(runtime, podspec), *_overridden(runtime, podspec, patch)]))


def _copies(runtime: Json, podspec: Json) -> Iterator[str]:
    entries = (runtime, merge.container(podspec, runtime["name"]))
    images = {_repository(entry["image"]) for entry in entries if "image" in entry}
    for container in podspec.get("containers", ()):
        name, own_program = container["name"], "command" in container or "args" in container
        same_image = _repository(container.get("image", "")) in images
        if name != runtime["name"] and same_image and not own_program:
            yield (
                f"spec.runtime.podspec.containers[{name}] is a second copy of the runtime, which gets no"
                f" function; to change the runtime, name it {runtime['name']}"
            )


def _overridden(runtime: Json, podspec: Json, patch: Json) -> Iterator[str]:
    for label, asked in podspec.get("nodeSelector", {}).items():
        if (given := (patch.get("nodeSelector") or {}).get(label, asked)) != asked:
            yield f"nodeSelector {label}={asked} is ignored: the operator's patch sets {given}"
    name = runtime["name"]
    patch = patch_file.addressed(patch, {"containers": [runtime]}, podspec, name)
    specs = (merge.merge({}, patch), podspec)
    theirs, last = (merge.container(spec, name).get("resources", {}) for spec in specs)
    for kind in ("requests", "limits"):
        for resource, asked in runtime.get("resources", {}).get(kind, {}).items():
            given = theirs.get(kind, {}).get(resource, asked)
            if amount(str(given)) != amount(str(asked)) and resource not in last.get(kind, {}):
                yield (
                    f"resources.{kind}.{resource} of {asked} is ignored: the operator's patch sets {given};"
                    f" set it in spec.runtime.podspec.containers[{name}], which beats the patch"
                )


def _repository(image: str) -> str:
    """Without the tag and the digest."""
    registry, slash, name = image.partition("@")[0].rpartition("/")
    return registry + slash + name.partition(":")[0]
