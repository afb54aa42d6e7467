"""`warmpool logs`: what a function's pods have written, and the last lines of one that failed."""

import argparse
import asyncio
import contextlib
import sys
from collections.abc import Iterator, Sequence

from controller.kube.client import ApiError, NotFound
from controller.kube.resources import FUNCTIONS, PODS
from controller.records import Function, Key, Pod
from controller.records.versions import split
from shared import labels, settings
from shared.errors import UserError, printable
from warmpool.commands import access, arguments, output, pod_logs
from warmpool.commands.access import Access

LAST_LINES = 20  # of a failed pod, without --previous
LOOK_EVERY = 1.0  # for new pods, with --follow


def main(argv: Sequence[str]) -> int:
    parser = arguments.Parser(
        "logs", "Prints the logs of a function's pods, and the last lines of one that failed."
    )
    parser.add_function()
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("-f", "--follow", action="store_true", help="keep printing, from new pods too")
    mode.add_argument(
        "-p", "--previous", action="store_true", help="only the pod that last crashed or failed to load"
    )
    count = arguments.checked(lambda text: None if text == "-1" else settings.integer()(text))
    parser.add_argument("--tail", type=count, metavar="LINES", help="of each pod; default, and -1: all")
    options = parser.read(argv)
    if options.all_namespaces:
        parser.error("a function's logs are in one namespace: choose it with -n")
    return access.run(options, lambda reach: _logs(reach, options))


async def _logs(reach: Access, options: argparse.Namespace) -> None:
    key, version = split(Key(reach.namespace, options.function))
    if (raw := await reach.api.find(FUNCTIONS.path(*key))) is None:
        raise UserError(f"there is no Function {key.name} in namespace {key.namespace}")
    function = Function.parse(raw)
    home = await _pool_namespace(reach, function)
    if options.follow:
        return await _follow(reach, options, function, version, home)
    pods = [pod for pod in await _pods(reach, function, version, home) if pod.failure or not options.previous]
    if not pods:
        what = "no failed pod is kept" if options.previous else "it has no pod, and no failed one is kept"
        raise UserError(f"Function {options.function} has no log: {what} in namespace {home}")
    for pod in pods:
        try:
            await _print(reach, options, pod, None)
        except NotFound:
            print(f"Pod {pod.key.name} has just gone", file=sys.stderr)
    return None


async def _follow(
    reach: Access, options: argparse.Namespace, function: Function, version: str, home: str
) -> None:
    streams: dict[str, asyncio.Task[None]] = {}  # by the pod's UID
    try:
        while True:
            with _passing_errors_reported("The pods cannot be listed"):
                pods = {pod.uid: pod for pod in await _pods(reach, function, version, home)}
                for uid in [uid for uid, stream in streams.items() if stream.done()]:
                    streams[uid].result()
                    if uid not in pods:
                        del streams[uid]
                for uid in pods.keys() - streams.keys():
                    streams[uid] = asyncio.create_task(_stream(reach, options, pods[uid]))
            await asyncio.sleep(LOOK_EVERY)
    finally:
        for stream in streams.values():
            stream.cancel()


async def _stream(reach: Access, options: argparse.Namespace, pod: Pod) -> None:
    """Until the pod is gone. A stream that ends is opened again, where it left off."""
    position = None if pod.failure else pod_logs.Position()
    broke_off = f"The log of pod {pod.key.name} broke off"
    with contextlib.suppress(NotFound):
        while True:
            with _passing_errors_reported(broke_off):
                await _print(reach, options, pod, position)
            if pod.failure:
                return
            await asyncio.sleep(LOOK_EVERY)


@contextlib.contextmanager
def _passing_errors_reported(what: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status in (401, 403, 404):
            raise
        print(printable(f"{what}: {error}"), file=sys.stderr, flush=True)


async def _pool_namespace(reach: Access, function: Function) -> str:
    """Only the pools of `default` can be elsewhere, and only then is the controller asked."""
    namespace = function.environment.namespace or function.key.namespace
    if namespace == "default":
        with contextlib.suppress(UserError, ApiError):
            return (await reach.status(*function.key))["controller"]["functionNamespace"] or namespace
    return namespace


async def _pods(reach: Access, function: Function, version: str, home: str) -> list[Pod]:
    """The oldest first. Without a `version`, those of its versions too."""
    own = {labels.FUNCTION_NAME: function.key.name, labels.FUNCTION_NAMESPACE: function.key.namespace}
    own |= {labels.FUNCTION_VERSION: version} if version else {}
    shared = (
        f"!{labels.FUNCTION_NAME},{labels.ENVIRONMENT_NAME}={labels.label_value(function.environment.name)}"
    )

    async def select(selector: str) -> list[Pod]:
        found = await reach.api.items(PODS.path(home), {"labelSelector": f"{labels.POOL},{selector}"})
        return list(map(Pod.parse, found))

    pods = await select(",".join(f"{name}={labels.label_value(value)}" for name, value in own.items()))
    if not version:  # the pod of an `infinite` Environment has no function's labels
        pods += [pod for pod in await select(shared) if any(item.uid == function.uid for item in pod.loaded)]
    return sorted(pods, key=lambda pod: (pod.created, pod.key))


async def _print(
    reach: Access, options: argparse.Namespace, pod: Pod, position: pod_logs.Position | None
) -> None:
    """It is followed from `position`, if there is one."""
    tail = options.tail
    if pod.failure:
        print(printable(pod.failure.message), file=sys.stderr, flush=True)
        if tail is None and not options.previous:
            tail = LAST_LINES
    api = reach.api
    async for line in (
        pod_logs.follow(api, pod, tail, position) if position else pod_logs.lines(api, pod, tail=tail)
    ):
        if options.output:
            print(output.as_json({"pod": str(pod.key), "line": line}), flush=options.follow)
        else:
            print(f"[{pod.key.name}] {printable(line.expandtabs())}", flush=options.follow)
