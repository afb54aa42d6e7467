"""Every field of a Function's or a Package's spec that we know of, and what becomes of it.

Those of an Environment are in `shared.podspec.spelling`, since `warmpool preview` reads them too.
"""

import difflib
import enum
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from controller.records.meta import MOST_NAMED


class Use(enum.Enum):
    """It covers all that is inside the field."""

    SERVED = "served"
    IRRELEVANT = "irrelevant"  # it is for the router, the builder, the state service or another executor type
    UNSUPPORTED = "unsupported"  # a function that sets it is forwarded, or refused


Table: TypeAlias = Mapping[str, "Use | Table"]


def _all(use: Use, names: str) -> dict[str, "Use | Table"]:
    return dict.fromkeys(names.split(), use)


_MOUNT = _all(Use.SERVED, "namespace name mountPath")
FUNCTION: Table = {
    **_all(Use.SERVED, "concurrency functionTimeout idletimeout onceOnly requestsPerPod retainPods"),
    **_all(Use.SERVED, "provisionedConcurrency resources"),  # whose readers name what they do not know
    **_all(Use.IRRELEVANT, "invocation podspec tool versioning"),
    **_all(Use.UNSUPPORTED, "env envFrom agent"),
    "environment": _all(Use.SERVED, "namespace name"),
    "package": {"functionName": Use.SERVED, "packageref": _all(Use.SERVED, "namespace name resourceversion")},
    "secrets": _MOUNT,
    "configmaps": _MOUNT,
    "InvokeStrategy": {
        "StrategyType": Use.IRRELEVANT,
        "ExecutionStrategy": {
            **_all(Use.SERVED, "ExecutorType SpecializationTimeout"),
            **_all(Use.IRRELEVANT, "MinScale MaxScale TargetCPUPercent hpaMetrics hpaBehavior"),
        },
    },
    "state": {
        "keyspace": Use.SERVED,
        **_all(Use.IRRELEVANT, "backend defaultTTL maxKeys maxValueBytes sticky"),
    },
    "streaming": {"idleTimeoutSeconds": Use.SERVED, **_all(Use.IRRELEVANT, "maxDurationSeconds protocol")},
}
PACKAGE: Table = {
    **_all(Use.IRRELEVANT, "buildcmd environment source"),
    "deployment": {
        **_all(Use.SERVED, "type literal url"),
        "checksum": _all(Use.SERVED, "type sum"),
        "oci": {**_all(Use.SERVED, "image digest subPath"), "imagePullSecrets": {"name": Use.SERVED}},
    },
}


def review(spec: object, table: Table) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The unsupported fields that the spec sets, and a warning for each field that is not in the table."""
    found = list(_walk(spec, table, "spec"))
    unknown = [(path, names) for path, names in found if names is not None][: MOST_NAMED + 1]
    return tuple(path for path, names in found if names is None), tuple(_warning(*item) for item in unknown)


def _walk(value: object, table: Table, path: str) -> Iterator[tuple[str, Table | None]]:
    """Unknown fields come with the table that lacks them. Names are read in any case, as Go reads them."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            if isinstance(item, dict):
                yield from _walk(item, table, f"{path}[{index}]")
    elif isinstance(value, dict):
        for name, item in value.items():
            use = table.get(name) or next((table[key] for key in table if key.lower() == name.lower()), None)
            if use is None:
                yield f"{path}.{name[:63]}", table
            elif use is Use.UNSUPPORTED and item not in (None, []):
                yield f"{path}.{name}", None
            elif not isinstance(use, Use):
                yield from _walk(item, use, f"{path}.{name}")


def _warning(path: str, table: Table) -> str:
    close = difflib.get_close_matches(path.rpartition(".")[2], table, n=1, cutoff=0.7)
    hint = f"; the closest is {close[0]}" if close else ""
    return f"{path} is ignored: warmpool knows no such field{hint}"
