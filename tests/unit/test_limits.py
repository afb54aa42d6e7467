"""No input of one tenant costs the others more than a moment. Work is counted in calls, and never timed."""

import asyncio
import contextlib
import itertools
import sys
from types import SimpleNamespace

import orjson
import pytest

from controller.api.executor import Executor
from controller.kube.client import ApiError
from controller.kube.functions import Functions
from controller.kube.informer import Informer
from controller.kube.resources import FUNCTIONS
from controller.leader.pool import cautions, deployable, template
from controller.records import Alias, Environment, Function, FunctionVersion, Key, Package, cluster
from controller.settings import Settings
from shared import yielding
from shared.wire import Malformed
from tests.unit.fake_api import Connection, Server
from tests.unit.virtual_time import on_virtual_time, start
from tests.unit.webhook.pods import pool_pod, respond

A_MOMENT = 200_000  # calls, of Python's functions and of C's
SPEC = {"environment": {"name": "e"}, "package": {"packageref": {"name": "p"}}}
VERSIONS = itertools.count(1)


def work(action):
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event in ("call", "c_call")

    sys.setprofile(count)
    try:
        action()
    finally:
        sys.setprofile(None)
    return calls


def stored(name="f", annotations=None, labels=None, generation=1, **fields):
    metadata = {"name": name, "namespace": "n", "uid": name, "resourceVersion": str(next(VERSIONS))}
    metadata |= {"annotations": annotations or {}, "labels": labels or {}, "generation": generation}
    return {"metadata": metadata, **fields}


def keys(count, prefix="k"):
    return {f"{prefix}{index}": "1" for index in range(count)}


def named(count, **fields):
    return [{"name": f"n{index}", **fields} for index in range(count)]


def function(annotations=None, status=None, **spec):
    return stored(annotations=annotations, status=status, spec=SPEC | spec)


def environment(podspec=None, container=None, **metadata):
    return stored(spec={"runtime": {"image": "i", "podspec": podspec, "container": container}}, **metadata)


def pool(raw):
    """All that the controller does with an Environment. Gives the refusal, if there is one."""
    record = Environment.parse(raw)
    cautions.of(record, {})
    try:
        deployable.templates(template.pod_template(record, Settings()), Settings(), {})
    except Malformed as error:
        return str(error)
    return ""


def function_problem(raw):
    record = Function.parse(raw)
    assert len(record.ignored) <= 21 and len(str(record)) < 50_000
    return record.error or record.ignored[0]


def package_problem(raw):
    return Package.parse(raw).error


def denial(pod):
    try:
        return respond(pod).get("status", {}).get("message", "")
    except Malformed as error:
        return str(error)


def windows(duration):
    return {"windows": [{"start": "@daily", "duration": duration}]}


def deep(levels):
    return orjson.loads("[" * levels + "]" * levels)


MANY, LIMIT = 50_000, "limit of 5000 values"
PAST_A_LIMIT = {
    "annotations": (function_problem, lambda: function(keys(15_000, "warmpool/x")), "the closest is"),
    "fields": (function_problem, lambda: function(**keys(MANY)), LIMIT),
    "resources": (function_problem, lambda: function(resources={"limits": keys(4000)}), "only cpu"),
    "conditions": (function_problem, lambda: function(status={"conditions": [{}] * MANY}), LIMIT),
    "secrets": (function_problem, lambda: function(secrets=named(257)), "more than 256 entries"),
    "depth": (function_problem, lambda: function(resources={"limits": {"cpu": deep(1000)}}), "nested"),
    "duration": (
        function_problem,
        lambda: function(provisionedConcurrency=windows("1" * 5000)),
        "longer than 40",
    ),
    "windows": (
        function_problem,
        lambda: function({"warmpool/provisioned": orjson.dumps({"windows": [{}] * MANY}).decode()}),
        LIMIT,
    ),
    "package": (package_problem, lambda: stored(spec=keys(MANY)), LIMIT),
    "podspec": (pool, lambda: environment({"tolerations": [{}] * MANY}), LIMIT),
    "container": (pool, lambda: environment(container={"env": named(MANY)}), LIMIT),
    "labels": (pool, lambda: environment(labels=keys(MANY)), LIMIT),
    "long key": (pool, lambda: environment({"k" * 100_000: [1] * 1000}), "more than 400 characters"),
    "long name": (
        pool,
        lambda: environment({"containers": [{"Name": "c" * 100_000, "image": "i", "env": named(100)}]}),
        "more than 400 characters",
    ),
    "repeats": (
        pool,
        lambda: environment({"containers": [{"name": "c", "env": [item]} for item in named(900)]}),
        "'c' more than 16 times",
    ),
    "volumes for Istio": (
        pool,
        lambda: environment(annotations={"sidecar.istio.io/userVolume": str([{}] * MANY)}),
        LIMIT,
    ),
    "overlay": (denial, lambda: pool_pod({"tolerations": [{}] * 20_000}), LIMIT),
    "pod": (denial, lambda: pool_pod(labels=keys(MANY)), "limit of 50000 values"),
    "review": (denial, lambda: pool_pod() | {"status": [0] * 500_000}, "limit of 400000 values"),
}


@pytest.mark.parametrize(("judge", "make", "cause"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_past_a_limit_comes_a_quick_and_short_answer(judge, make, cause):
    raw, answers = make(), []
    assert work(lambda: answers.append(judge(raw))) < A_MOMENT
    assert cause in answers[0] and len(answers[0]) <= 2000


def with_default_tolerations(count):
    pod = pool_pod({"tolerations": [{"key": f"k{index}"} for index in range(count)]})
    default = {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute"}
    pod["spec"]["tolerations"] = [default | {"tolerationSeconds": 300}] * count
    return pod


BELOW_THE_LIMITS = {
    "variables": (pool, lambda n: environment({"containers": [{"name": "f", "env": named(n)}]})),
    "containers": (pool, lambda n: environment({"containers": named(n, image="side")})),
    "volumes": (pool, lambda n: environment({"volumes": named(n, emptyDir={})})),
    "labels": (pool, lambda n: environment(labels=keys(n))),
    "secrets": (lambda raw: Function.parse(raw).error, lambda n: function(secrets=named(n // 4))),
    "admitted containers": (denial, lambda n: pool_pod({"containers": named(n, image="side")})),
    "admitted tolerations": (denial, with_default_tolerations),
}


@pytest.mark.parametrize(("judge", "make"), BELOW_THE_LIMITS.values(), ids=BELOW_THE_LIMITS)
def test_below_the_limits_work_grows_in_proportion(judge, make):
    usual, large = make(100), make(1000)
    assert not judge(large)
    assert work(lambda: judge(large)) < 11 * work(lambda: judge(usual))


def test_a_long_quantity_is_refused_without_backtracking():
    """A pattern that can split the digits in many ways would not end."""
    assert "must be a quantity" in pool(environment({"overhead": {"cpu": "1" * 200_000 + "x"}}))


def test_a_message_that_quotes_a_tenant_keeps_only_its_ends():
    text = f"spec {'x' * 100_000} is invalid"
    for message in (str(Malformed(text)), str(ApiError(422, text)), cluster.refusal(text).message):
        assert len(message) <= 2000 and message.startswith("spec ") and message.endswith(" is invalid")


@pytest.fixture
def versions():
    """Makes a cache, and a Function with so many versions, each of which has an alias."""
    with contextlib.ExitStack() as stack:

        def make(count):
            kinds = (Function, FunctionVersion, Alias)
            live, published, aliases = (Informer(None, FUNCTIONS, [""], kind.parse) for kind in kinds)
            cache = Functions(live, published, aliases)
            stack.enter_context(cache.following())
            live.put(function())
            for index in range(count):
                snapshot = {"functionName": "f", "functionUID": "f", "snapshot": SPEC}
                published.put(stored(f"v{index}", spec=snapshot))
                aliases.put(stored(f"a{index}", spec={"functionName": "f", "version": f"v{index}"}))
            return cache

        yield make


def test_each_version_and_alias_costs_the_same(versions):
    assert work(lambda: versions(100)) < 11 * work(lambda: versions(10))


def test_an_edit_visits_the_versions_only_if_they_inherit_what_changed(versions):
    few, many = versions(1), versions(50)
    edit = {"annotations": {"warmpool/rollout": "safe"}}
    assert work(lambda: many.stored.put(function(**edit))) == work(lambda: few.stored.put(function(**edit)))
    many.stored.put(function({"warmpool/queue": "7"}))
    assert [item.queue for item in many.items.values()] == [7] * 51


def test_a_version_is_aliased_until_its_last_alias_has_moved(versions):
    cache = versions(2)

    def aliased_after(alias, version):
        cache.aliases.put(stored(alias, spec={"functionName": "f", "version": version}))
        return [cache.items[Key("n", name)].version.aliased for name in ("f:v0", "f:v1")]

    assert aliased_after("a1", "v0") == [True, False]
    assert aliased_after("a0", "v1") == [True, True]
    assert aliased_after("a1", "v1") == [False, True]


@contextlib.asynccontextmanager
async def neighbour():
    """Another task. Gives a list that grows at each of its turns."""
    turns = []

    async def run():
        while True:
            turns.append(None)
            await asyncio.sleep(0)

    task = asyncio.create_task(run())
    yield turns
    task.cancel()


async def tap(body, on_tap=lambda *_: True):
    async def at_leader(request, body, answer):
        return await answer(SimpleNamespace(allocator=SimpleNamespace(tap=on_tap)))

    executor = Executor(SimpleNamespace(at_leader=at_leader), None)
    return await executor.tap(SimpleNamespace(headers={}, remote="router"), orjson.dumps(body))


@pytest.mark.parametrize(("count", "cause"), [(20_001, "20000 taps"), (250_000, "400000 values")])
async def test_too_many_taps_are_refused(count, cause):
    with pytest.raises(Malformed, match=cause):
        await tap([{}] * count)


async def test_other_calls_go_on_between_taps(monkeypatch):
    monkeypatch.setattr(yielding, "SLICE", -1)  # as if each were slow
    async with neighbour() as turns:
        seen = []
        await tap([{}] * 5, lambda *_: seen.append(len(turns)) or True)
    assert len(set(seen)) == 5


@on_virtual_time
async def test_other_calls_go_on_between_slow_objects_of_a_list_or_a_watch():
    server, loop, order = Server(), asyncio.get_running_loop(), []

    def slow(raw):
        loop._selector.now += 0.01
        order.append("object")
        loop.call_soon(order.append, "call")
        return raw

    for name in "ab":
        server.write(name)
    start(Informer(Connection(server), FUNCTIONS, ["ns"], slow).run())
    await asyncio.sleep(1)
    for name in "cd":
        server.write(name)
    await asyncio.sleep(1)
    assert order == ["object", "call"] * 4
