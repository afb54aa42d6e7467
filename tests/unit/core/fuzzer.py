"""Drives the core through random interleavings of all that can happen to it, before a judge."""

import random
from dataclasses import replace

from controller.records import Key, SocketEvent
from tests.unit.core.judge import DRAIN_TIMEOUT, Judge
from tests.unit.core.world import ENVIRONMENT, FUNCTION, World

STEPS = 120
RULES = []

pick, booleans = range(64), (False, True)
LIMITS = {
    "concurrency": (1, 2, 3),
    "requests_per_pod": (1, 2, 3),
    "once_only": (False, False, False, False, True),
    "retain_pods": (0, 1),
    "queue": (0, 2),
    "idle_timeout": (0, 20, None, None),
    "timeout": (10, 60, 600),
    "rollout": ("immediate", "safe"),
}


def rule(weight=1, when=lambda self: True, **choices):
    """A step that may be taken `when` that holds, with one of the `choices` for each argument."""

    def register(method):
        RULES.extend([(method, when, choices)] * weight)
        return method

    return register


def one(items, number):
    items = list(items)
    return items[number % len(items)]


def run(seed):
    """One run, which the seed reproduces. Gives its fuzzer, or raises with the steps that led there."""
    fuzzer = Fuzzer(random.Random(seed).choice, keep_warm=int(seed % 3 == 0))
    enabled = [item for item in RULES if fuzzer.choose(range(8))]
    try:
        for _ in range(STEPS):
            method, _, choices = fuzzer.choose([item for item in enabled if item[1](fuzzer)])
            arguments = {name: fuzzer.choose(values) for name, values in choices.items()}
            fuzzer.trail.append((method.__name__, arguments))
            method(fuzzer, **arguments)
            fuzzer.check_step()
        fuzzer.converge()
        fuzzer.rotate_under_load()
        fuzzer.redeploy()
        fuzzer.deploy_bad_code(fuzzer.choose(["does not load", "crashes", "hangs", "raises"]))
        fuzzer.tear_down()
    except Exception as error:
        error.add_note("\n".join(map(str, [f"seed {seed}", *fuzzer.trail])))
        raise
    return fuzzer


class Fuzzer:
    def __init__(self, choose, **settings):
        self.choose = choose
        environment = replace(ENVIRONMENT, poolsize=2, shared=choose([False, False, True]))
        services, self.sound = choose(booleans), choose(booleans)  # sound code neither fails nor crashes
        self.trail = [{"shared": environment.shared, "services": services, "sound": self.sound}]
        self.world = World(
            environment, function_services=services, max_loads=2, drain_timeout=DRAIN_TIMEOUT, **settings
        )
        self.judge = Judge(self.world)
        for name in "ab":
            self.store(replace(FUNCTION, key=Key("ns", name), uid=f"{name}-0"), LIMITS)
        for _ in range(3):
            self.world.add_pod()
        self.world.settle()

    def store(self, function, choices):
        fields = {name: self.choose(values) for name, values in choices.items()}
        if fields.get("once_only", function.once_only):
            fields["requests_per_pod"] = 1
        self.trail.append((function.uid, fields))
        self.judge.edited(function, replace(function, **fields))
        self.world.store(function, **fields)
        self.judge.note_outdated()

    def is_safe(self, uid):
        return uid in self.world.functions and self.world.functions[uid].rollout == "safe"

    def check_step(self):
        world = self.world
        self.judge.check_step()
        before = len(world.loads), len(world.waiters), len(world.retirements)
        if self.choose(range(4)) == 0:
            world.wake_everything()
            assert before == (len(world.loads), len(world.waiters), len(world.retirements)), (
                "it had overslept"
            )

    # Callers

    @rule(6, which=pick, fresh=[False, False, True], count=range(1, 5))
    def call(self, which, fresh, count):
        uid = one(self.world.functions, which)

        def answer(outcome):
            self.trail.append(f"  {uid} got {outcome}")
            self.judge.check_answer(uid, outcome)

        for _ in range(count):
            self.world.call(uid, fresh=fresh, answer=answer)

    @rule(when=lambda self: self.world.waiters, which=pick)
    def caller_times_out(self, which):
        self.world.time_out(one(self.world.waiters, which))

    @property
    def known_calls(self):
        return [call for call in self.judge.calls if call.known]

    @rule(4, when=lambda self: self.judge.calls, which=pick)
    def untap(self, which):
        self.end(one(self.judge.calls, which))

    @rule()
    def fetchers_count_calls(self):
        self.world.take_census(lambda pod: sum(call.pod == pod for call in self.judge.calls))

    def end(self, call):
        self.judge.calls.remove(call)
        self.judge.used(call)
        self.world.untap(call.address, call.function.uid)

    @rule(when=lambda self: self.known_calls and not self.sound, which=pick)
    def call_hangs(self, which):
        self.hang(one(self.known_calls, which))

    def hang(self, call):
        self.judge.at_fault(call.function.uid)
        self.time_passes(call.until - self.world.now)
        self.world.untap(call.address, call.function.uid)

    @rule(which=pick, errors=[0, 5, 20])
    def routers_count_calls(self, which, errors):
        uid = one(self.world.functions, which)
        if errors == 20 and not self.sound:
            self.judge.at_fault(uid)
        self.world.count_calls(20, min(errors, 5) if self.sound else errors, uid)

    @rule(when=lambda self: self.known_calls, which=pick)
    def tap(self, which):
        call = one(self.known_calls, which)
        self.world.tap(call.address, call.function.uid)

    @rule(when=lambda self: self.known_calls, which=pick, opened=booleans)
    def websocket(self, which, opened):
        self.report_socket(one(self.known_calls, which).pod, opened)

    def report_socket(self, uid, opened):
        reason = SocketEvent.OPENED if opened else SocketEvent.CLOSED
        self.world.socket_event(uid, SocketEvent(Key("ns", uid), uid, reason, next(self.world.serial)))
        if opened:
            self.judge.sockets[uid] = None
        else:
            self.judge.sockets.pop(uid, None)
            self.judge.excuse("its websockets closed", pod=uid)

    # Fetchers, the watch and the pod reconciler

    @rule(
        8, when=lambda self: self.world.loads, which=pick, status=[200, 200, 200, 200, 200, 422, 502, "check"]
    )
    def load_ends(self, which, status, flawed=False):
        world, load = self.world, one(self.world.loads, which)
        pod, uid, _ = world.orders[id(load)]
        if status == "check" and (load.specialization.revision.has_loaded or not self.is_safe(uid)):
            status = 200  # none is sent
        if not self.judge.is_alive(pod) or (status in (422, "check") and self.sound):
            status = 502
        elif flawed:
            status = 422
        if status == 200:
            world.land(load)
            self.judge.loaded(pod, uid)
        elif status in (422, "check"):
            self.judge.at_fault(uid)
        self.trail.append(f"  {uid} in {pod}: {status}")
        world.end_load(load, status)

    @rule(4, when=lambda self: self.world.events)
    def watch_delivers(self):
        self.world.deliver()

    @rule(6, when=lambda self: self.world.dirty and self.world.claiming, which=pick, reply=booleans)
    def reconciler_runs(self, which, reply):
        self.world.step(one(self.world.dirty, which), reply=reply)

    @rule(4, when=lambda self: self.world.claiming)
    def everything_lands(self):
        self.world.settle()
        self.judge.everything_landed()

    @rule(able=[True, True, False])
    def fetchers_answer_or_not(self, able):
        self.world.fetchers_answer = able

    # Pods and nodes

    @rule(5, ready=booleans, stamp=["stamp", "stamp", "stamp", ""])
    def pod_appears(self, ready, stamp):
        self.world.add_pod(ready=ready, stamp=stamp)

    @rule(
        2,
        when=lambda self: self.world.pods,
        which=pick,
        what=["flips", "flips", "crashes", "is evicted", "terminates", "is removed", "is cordoned"],
    )
    def pod_suffers(self, which, what):
        world, judge, pod = self.world, self.judge, one(self.world.pods.values(), which)
        self.trail.append(f"  {pod.uid}")
        if pod.finished or pod.terminating or what == "is removed":
            world.remove(pod.uid)
        elif what == "is cordoned":
            world.change(pod.uid, node="cordoned")
            world.cordon("cordoned")
        elif what == "flips":
            judge.excuse("it was unready", pod=pod.uid)
            world.change(pod.uid, ready=not pod.ready)
        elif what == "crashes" and not self.sound:
            judge.dead.add(pod.uid)
            for uid in world.functions:
                judge.at_fault(uid)
            world.crash(pod.uid)
        else:
            judge.dead.add(pod.uid)
            (world.terminate if what == "terminates" else world.evict)(pod.uid)

    @rule(2, when=lambda self: self.world.pods, which=pick, forged=booleans)
    def eviction_is_asked(self, which, forged):
        pod = one(self.world.pods, which)
        self.trail.append(f"  {pod}")
        self.judge.eviction_asked(pod)
        if not self.world.ask_eviction(pod) and not forged:
            self.judge.check_eviction(pod)
            self.world.terminate(pod)

    @rule(when=lambda self: self.world.pods, which=pick)
    def node_goes_silent(self, which):
        pod = one(self.world.pods, which)
        self.trail.append(f"  {pod}")
        self.world.change(pod, node=f"node-of-{pod}")
        while self.world.events:
            self.world.deliver()
        self.judge.dead.add(pod)
        self.judge.silent.add(pod)
        self.world.silence(f"node-of-{pod}")

    @rule()
    def node_is_uncordoned(self):
        self.world.cordon()

    # Owners and operators

    @rule(3, which=pick, what=["entrypoint", "entrypoint", "timeout", "limits"])
    def function_changes(self, which, what):
        choices = {
            "entrypoint": {"entrypoint": "abc"},
            "timeout": {"timeout": LIMITS["timeout"]},
            "limits": LIMITS,
        }
        self.store(one(self.world.functions.values(), which), choices[what])

    @rule(2, secret=["one", "one", "two", "two", "three", None])
    def secret_changes(self, secret):
        self.world.secret = secret
        self.judge.note_outdated()
        self.world.sync_all()

    @rule(code=["code", "other code"])
    def package_changes(self, code):
        self.world.code = code
        self.world.sync_all()

    @rule(which=pick)
    def function_is_made_again(self, which):
        function = self.delete(one(self.world.functions, which))
        self.store(replace(function, uid=f"{function.key.name}-{next(self.world.serial)}"), {})

    def delete(self, uid):
        self.judge.excuse("its function was deleted", uid=uid)
        return self.world.delete_function(uid)

    @rule(when=lambda self: self.world.claiming, size=range(4), roll=booleans)
    def pool_shrinks_or_rolls(self, size, roll):
        world = self.world
        runtime = f"runtime-{next(world.serial)}" if roll else world.environment.runtime_hash

        def scale_down():
            for pod in list(world.pods.values()):
                if not pod.claimed and (pod.template_hash != runtime or pod.low_deletion_cost):
                    assert not (world.asked[pod.uid] and self.judge.is_alive(pod.uid)), (
                        "a used pod was scaled away"
                    )
                    world.remove(pod.uid)

        world.edit_environment(poolsize=size, runtime_hash=runtime)
        world.update_pool(scale_down)

    # Time and leadership

    @rule(5, seconds=[0.2, 0.2, 0.2, 0.2, 1, 1, 6, 16, 31, 70, 130, 700])
    def time_passes(self, seconds):
        self.judge.time_will_pass(seconds)
        self.world.pass_time(seconds)

    @rule(2, valid=[True, True, True, False])
    def lease_lapses_or_is_renewed(self, valid):
        self.world.set_lease(valid)

    @rule(clean=booleans)
    def leader_changes(self, clean):
        world = self.world
        if clean and world.claiming:
            world.stop_cleanly()
        for load in world.loads:  # whose answers reach nobody
            if self.choose(booleans):
                world.land(load)
        self.judge.leader_changed()
        world.lead(census=False)

    # The end of a run

    def converge(self):
        """Faults end. Calls go on, so that no pod is cured by falling idle."""
        world = self.world
        world.claiming = world.fetchers_answer = True
        self.secret_changes(world.secret or "last")
        world.cordon()
        for uid in [uid for uid in world.functions if uid in self.judge.faulty]:
            world.store(world.functions[uid])  # any edit asks for another try
        for pod in list(world.pods.values()):
            if not (pod.ready and pod.stamp and self.judge.is_alive(pod.uid)):
                world.remove(pod.uid)
        self.pool_shrinks_or_rolls(1, roll=False)
        for seconds in (0.2, *[70] * 10, *[0.2] * 10):
            for pod in world.pods.values():
                for record in pod.loaded:
                    world.tap(record.address, record.uid, "a router with no lease")
            world.fill_pool()
            self.time_passes(seconds)
            while world.loads or self.judge.calls:
                self.load_ends(0, 200) if world.loads else self.untap(0)
            for waiter in [waiter for waiter in world.waiters if waiter.fresh]:
                world.time_out(waiter)  # at its function's limit, it waits for a pod to go
        world.settle()
        self.judge.check_converged()

    def rotate_under_load(self):
        """Random steps seldom leave a function with several busy pods and nothing else amiss."""
        world = self.world
        for secret in (world.secret, "rotated"):
            self.secret_changes(secret)
            for which in (0, 1) * 3:
                self.call(which, fresh=False, count=3)
                world.fill_pool()
                self.time_passes(0.2)
                while world.loads:
                    self.load_ends(0, 200)
                self.everything_lands()

    def redeploy(self):
        """A function that has just been called is edited, and nobody calls it."""
        world = self.world
        warm = [record for pod in world.pods.values() for record in pod.loaded]
        for uid in dict.fromkeys(record.uid for record in warm):
            if not world.functions[uid].once_only:
                self.store(world.functions[uid], {"entrypoint": ["last"], "retain_pods": [1]})
                self.judge.owed.add(uid)
        self.converge()

    def deploy_bad_code(self, flaw):
        """Under `safe` and under calls. Once it has shown its flaw, only the old code gets calls, and that
        follows a rotation of the Secret."""
        world, judge, (uid, function) = self.world, self.judge, next(iter(self.world.functions.items()))
        self.trail.append(("deploy_bad_code", flaw))
        self.store(
            function, {"rollout": ["safe"], "once_only": [False], "timeout": [10], "idle_timeout": [None]}
        )
        for pod in [pod.uid for pod in world.pods.values() if pod.websocket]:  # whose calls may take any time
            self.report_socket(pod, opened=False)
        self.serve(uid, 2, seconds=61)
        if self.sound:
            self.store(world.functions[uid], {"entrypoint": ["answers some calls with errors"]})
            self.serve(uid, 5, seconds=0.2)
            judge.check_step()
            self.serve(uid, 2, seconds=61)
        judge.faulty.add(uid)
        self.store(world.functions[uid], {"entrypoint": [flaw]})
        self.serve(uid, 8, seconds=0.2, flaw=flaw)
        judge.exposed.add((uid, flaw))
        self.serve(uid, 3, seconds=31, flaw=flaw)
        judge.exposed.clear()
        old_secret = world.secret
        self.secret_changes("rotated once more")  # which gives the bad code another try
        self.serve(uid, 16, seconds=0.2, flaw=flaw)
        judge.exposed.add((uid, flaw))
        judge.withdrawn.add(old_secret)
        assert self.serve(uid, 3, seconds=31, flaw=flaw), "the old code does not serve"

    def serve(self, uid, rounds, seconds, flaw=""):
        """One call in each round. Gives whether the last one was answered."""
        world = self.world
        for _ in range(rounds):
            self.time_passes(seconds)
            world.fill_pool()
            self.call(list(world.functions).index(uid), fresh=False, count=1)
            for _ in range(3):
                while world.loads:
                    self.load_ends(
                        0, 200, flawed=world.orders[id(world.loads[0])][2].entrypoint == "does not load"
                    )
                world.fill_pool()
            answered, began = bool(self.known_calls), world.now
            if flaw:
                self.judge.at_fault(uid)
            for call in self.known_calls:
                bad = world.contents[call.pod, call.function.uid].entrypoint == flaw
                if bad and flaw == "hangs":
                    self.hang(call)
                    continue
                if bad and flaw == "crashes":
                    self.judge.dead.add(call.pod)
                    world.crash(call.pod)
                world.now += 0.01
                self.end(call)
                errors = 3 * ("errors" in world.contents[call.pod, call.function.uid].entrypoint)
                world.count_calls(10, 10 if bad and flaw == "raises" else errors, uid, since=began)
            self.everything_lands()
        return answered

    def tear_down(self):
        world = self.world
        for uid in list(world.functions):
            self.delete(uid)
        self.pool_shrinks_or_rolls(0, roll=False)
        for _ in range(3):
            world.settle()
            self.time_passes(700)
        world.settle()
        self.judge.check_nothing_leaked()
