"""The generated files against their source, and that source against the chart's templates."""

import dataclasses

import pytest

from hack import generate
from hack.generate.values import VALUES
from shared.settings import describe
from tests.unit.test_chart import EVERYTHING, PROGRAMS, default, everything

# Their templates compute the flag, and do not pass the value as it is.
COMPUTED = {"podSpecPatch", "pools.ownerReferences", "fetcher.resources", "webhook.certificate.source"}


@pytest.mark.parametrize("path", generate.files(), ids=lambda path: path.name)
def test_a_generated_file_is_up_to_date(path):
    assert path.read_text() == generate.files()[path], "run `python -m hack.generate`"


def flattened(values, prefix=""):
    for key, value in values.items():
        yield prefix + key, value
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")


def test_each_value_sets_the_flag_that_the_manual_says():
    given = dict(flattened(EVERYTHING))
    configs = {program: everything().settings(program) for program in PROGRAMS}
    for path, value in VALUES.walk():
        if value.sets and path in given.keys() - COMPUTED:
            (setting,) = value.sets
            own = path.startswith("webhook.") and setting in describe(PROGRAMS["webhook"])
            config = configs["webhook" if own else "controller"]
            text = ",".join(given[path]) if isinstance(given[path], list) else str(given[path])
            assert getattr(config, setting.name) == setting.parse(text), path


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_manual_names_a_value_for_each_flag_that_values_change(program):
    before, after = (dataclasses.asdict(release.settings(program)) for release in (default(), everything()))
    changed = {item for item in describe(PROGRAMS[program]) if before[item.name] != after[item.name]}
    assert changed and changed <= {setting for _, value in VALUES.walk() for setting in value.sets}
