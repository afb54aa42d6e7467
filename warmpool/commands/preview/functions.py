"""What the controller would ignore or refuse in a Function or a Package, whatever its flags."""

from controller.records import Function, Package
from shared import labels
from shared.podspec import schema
from shared.podspec.spelling import Reading
from shared.wire import Malformed
from warmpool.commands.preview.files import Manifest


def review(manifest: Manifest) -> tuple[list[str], str]:
    """The warnings, and why it is refused, if it is."""
    reading = Reading(manifest.raw, manifest.kind)
    warnings, metadata = reading.unknown + reading.doubts, reading.value["metadata"]
    try:
        schema.read(metadata, "ObjectMeta", "metadata")
    except Malformed as error:
        return warnings, str(error)
    written = {
        key: metadata[key] for key in ("name", "namespace", "labels", "annotations") if metadata.get(key)
    }
    stored = {"metadata": written | {"resourceVersion": "0"}, "spec": reading.value.get("spec")}
    record = Function.parse(stored) if manifest.kind == "Function" else Package.parse(stored)
    if isinstance(record, Function) and record.executor == labels.POOLMGR:
        warnings += [
            f"{field} is not supported, so calls go to Fission or fail" for field in record.unsupported
        ]
    return [*warnings, *record.ignored], record.error
