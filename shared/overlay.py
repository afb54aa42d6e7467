"""What the controller tells the webhook about an Environment, in one annotation of the pod template."""

from dataclasses import dataclass, field
from typing import Self

import orjson

from shared import labels, wire
from shared.podspec.additions import Path
from shared.wire import Json, Malformed

MAX_BYTES = 256 * 1024  # Kubernetes' limit on all annotations of an object together
MAX_VALUES = 10 * wire.MAX_VALUES  # of it, and of a pod: both say more than their Environment


@dataclass(frozen=True)
class Overlay:
    podspec: Json = field(default_factory=dict)
    """The Environment's `runtime.podspec`."""

    resources: dict[str, Json] = field(default_factory=dict)
    """Each base container's resources as written. The API server copies limits into missing requests
    before admission, which would spoil a merge that lowers a limit."""

    external_network: bool = False
    """The Environment's `allowAccessToExternalNetwork`."""

    additions: list[Path] = field(default_factory=list)
    """The list entries that the template has beyond the base pod."""

    def encode(self) -> str:
        document: Json = {
            "podspec": self.podspec,
            "resources": self.resources,
            "externalNetwork": self.external_network,
        }
        if self.additions:  # else the template stays as earlier releases wrote it, and no pool rolls
            document["additions"] = self.additions
        return orjson.dumps(document, option=orjson.OPT_SORT_KEYS).decode()

    @classmethod
    def decode(cls, text: str) -> Self:
        fields = wire.Fields(wire.bounded(wire.request(text.encode()), "it", MAX_VALUES), labels.OVERLAY)
        resources = fields.child("resources")
        return cls(
            podspec=fields.child("podspec").raw,
            resources={name: resources.child(name).raw for name in resources.raw},
            external_network=fields.get("externalNetwork", False),
            additions=_paths(fields.raw.get("additions", [])),
        )


def _paths(value: object) -> list[Path]:
    if not isinstance(value, list) or not all(isinstance(path, list) and path for path in value):
        raise Malformed(f"{labels.OVERLAY}.additions must be a list of paths")
    if not all(isinstance(step, list) and step and type(step[0]) is str for path in value for step in path):
        raise Malformed(f"{labels.OVERLAY}.additions has a step that does not begin with a field")
    return value
