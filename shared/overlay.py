"""What the controller tells the webhook about an Environment, in one annotation of the pod template."""

from dataclasses import dataclass, field
from typing import Self

import orjson

from shared import labels, wire
from shared.wire import Json

MAX_BYTES = 256 * 1024  # Kubernetes' limit on all annotations of an object together


@dataclass(frozen=True)
class Overlay:
    podspec: Json = field(default_factory=dict)
    """The Environment's `runtime.podspec`."""

    resources: dict[str, Json] = field(default_factory=dict)
    """Each base container's resources as written. The API server copies limits into missing requests
    before admission, which would spoil a merge that lowers a limit."""

    external_network: bool = False
    """The Environment's `allowAccessToExternalNetwork`."""

    def encode(self) -> str:
        document = {
            "podspec": self.podspec,
            "resources": self.resources,
            "externalNetwork": self.external_network,
        }
        return orjson.dumps(document, option=orjson.OPT_SORT_KEYS).decode()

    @classmethod
    def decode(cls, text: str) -> Self:
        fields = wire.Fields(wire.decode(text.encode()), labels.OVERLAY)
        resources = fields.child("resources")
        return cls(
            podspec=fields.child("podspec").raw,
            resources={name: resources.child(name).raw for name in resources.raw},
            external_network=fields.get("externalNetwork", False),
        )
