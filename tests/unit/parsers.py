"""What must hold of each parser, whatever it is given. A fuzzer can call these as the property tests do."""

import contextlib

import orjson

from controller.api import bodies
from controller.leader.pool import cautions, deployable, template
from controller.records import Alias, Environment, Function, FunctionVersion, Package, TimeTrigger
from controller.records.cron import Cron
from controller.settings import Settings
from shared import names, wire
from shared.wire import Fields, Malformed
from webhook.mutation import Mutation

NOW = 1_800_000_000
SETTINGS = Settings(enable_istio=True)
MUTATION = Mutation(SETTINGS, {})


def cron(text, at=NOW):
    """It is refused, or it next fires in the future, and that holds until then."""
    try:
        schedule = Cron.parse(text)
    except Malformed:
        return
    fires = schedule.next_after(at)
    assert fires >= at if schedule.every else fires > at
    if not schedule.every and fires != float("inf"):
        assert schedule.next_after(fires - 1) == schedule.next_after((at + fires) // 2) == fires


def request(body):
    """It is refused, or the names in it are safe in a path."""
    with contextlib.suppress(Malformed):
        function = Fields(wire.request(body))
        call = bodies.call(function)
        assert all(map(names.OBJECT.fullmatch, (*call.key, call.version or "none")))
        assert len(bodies.foreign(function)) < 100
    with contextlib.suppress(Malformed):
        bodies.lease(Fields(wire.request(body)))
    with contextlib.suppress(Malformed):
        for record in bodies.taps(body):
            bodies.lease(record)


def stored(spec, status=None, annotations=None):
    """Only its metadata has been checked, by the API server."""
    metadata = {"name": "a", "namespace": "n", "uid": "u", "resourceVersion": "1"}
    raw = {"metadata": metadata | {"annotations": annotations or {}}, "spec": spec, "status": status}
    return orjson.loads(orjson.dumps(raw))


def records(raw):
    """The main kinds always give a record, and the same one each time, or every event would be a change."""
    for kind in (Function, Package, Environment):
        record = kind.parse(raw)
        assert record == kind.parse(raw) and len(record.ignored) <= 21
    for kind in (FunctionVersion, Alias, TimeTrigger):
        with contextlib.suppress(Malformed):
            kind.parse(raw)
    cautions.of(record, {})
    with contextlib.suppress(Malformed):
        for pod in deployable.templates(template.pod_template(record, SETTINGS), SETTINGS, {}):
            MUTATION.admit(pod)
