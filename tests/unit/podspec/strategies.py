"""PodSpecs drawn from the schema itself, with few distinct names so that their entries meet."""

import functools

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from shared.podspec import schema

SEEDED = settings(derandomize=True, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck))

SCALARS = {
    "string": st.sampled_from(["python", "a/b", "c~d", "é"]),
    "integer": st.integers(1, 3),
    "boolean": st.booleans(),
    "port": st.sampled_from([80, "http"]),
    "quantity": st.sampled_from(["1", "500m"]),
    "any": st.just({"x": [1]}),
}
REQUIRED = {"name", "containerPort", "mountPath", "devicePath", "ip", "topologyKey"}
OFTEN = ("containers", "env", "volumes", "tolerations", "resources", "lifecycle", "nodeSelector")


@functools.cache
def values(kind):
    if kind in SCALARS:
        return SCALARS[kind]
    if kind.startswith("[]"):
        return st.lists(values(kind[2:]), min_size=1, max_size=2)
    if kind.startswith("{}"):
        return st.dictionaries(SCALARS["string"], values(kind[2:]), max_size=2)
    fields = {**schema.types()[kind], "future": "any"}
    choices = [*fields, *[key for key in OFTEN if key in fields] * 4]

    @st.composite
    def structure(draw):
        keys = {*draw(st.lists(st.sampled_from(choices), max_size=4)), *(REQUIRED & fields.keys())}
        return {key: draw(values(fields[key])) for key in sorted(keys)}

    return structure()


podspecs = values("PodSpec")
