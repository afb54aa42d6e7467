"""`warmpool wait`: a pipeline's gate, which passes once what is stored now serves and is proven."""

import argparse
import asyncio
import contextlib
import sys
from collections.abc import Sequence

import orjson

from controller.causes import Cause
from controller.kube.client import ApiError
from controller.records import Key
from shared import settings
from shared.errors import UserError, printable
from shared.wire import Json
from warmpool.commands import access, advice, arguments, output
from warmpool.commands.access import Access
from warmpool.commands.routes import Unavailable

POLL = 0.5
_CAUSES = {cause.camel_case: cause for cause in Cause}


def main(argv: Sequence[str]) -> int:
    parser = arguments.Parser(
        "wait", "Waits until the code, Secrets and ConfigMaps that are stored now serve and are proven."
    )
    parser.add_function()
    duration = arguments.checked(settings.duration_or_zero)
    parser.add_argument(
        "--timeout", type=duration, default=600, metavar="TIME", help="default 10m; 0 asks once"
    )
    options = parser.read(argv)
    if options.all_namespaces:
        parser.error("a function has one namespace, so name it with -n")
    return access.run(options, lambda reach: _wait(reach, options))


async def _wait(reach: Access, options: argparse.Namespace) -> None:
    key = Key(reach.namespace, options.function)
    verdict = _unknown("NoAnswer", "the controller has not answered")
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(options.timeout or None):
            while True:
                earlier, verdict = verdict, await _ask(reach, key)
                if verdict["status"] != "Unknown" or not options.timeout:
                    break
                if verdict["message"] != earlier["message"] and not options.output:
                    print(f"Waiting: {printable(verdict['message'])}", file=sys.stderr, flush=True)
                await asyncio.sleep(POLL)
    if verdict["status"] != "True":
        verdict["advice"] = await _advice(reach, key, verdict["reason"])
    if options.output:
        output.show_json(verdict)
    elif verdict["status"] == "True":
        output.show([f"Function {key} serves. {verdict['message']}."])
    if verdict["status"] != "True":
        raise UserError(_complaint(key, verdict, options.timeout))


def _complaint(key: Key, verdict: Json, timeout: float) -> str:
    when = f"after {output.span(timeout)}" if timeout else "yet"
    outcome = "has failed" if verdict["status"] == "False" else f"is not proven {when}"
    what_to_do = verdict["advice"] and f" What to do: {verdict['advice']}"
    return f"{key} {outcome} ({verdict['reason']}): {verdict['message'].rstrip('.')}.{what_to_do}"


async def _ask(reach: Access, key: Key) -> Json:
    """While the leader changes, the verdict is merely unknown."""
    try:
        source, body = await reach.report("POST", "verdict", *key)
    except Unavailable as error:
        return _unknown(Cause.NO_LEADER.camel_case, str(error))
    except ApiError as error:
        if error.status in (401, 403):
            raise
        return _unknown(Cause.API_SERVER.camel_case, str(error))
    with contextlib.suppress(ValueError, TypeError, KeyError):
        answer = orjson.loads(body)
        return {name: str(answer[name]) for name in ("status", "reason", "message", "revision")}
    raise UserError(f"{source} is not a warmpool controller")


def _unknown(reason: str, message: str) -> Json:
    return {"status": "Unknown", "reason": reason, "message": message, "revision": ""}


async def _advice(reach: Access, key: Key, reason: str) -> str:
    """Empty if there is none to be had, which must not hide the verdict."""
    with contextlib.suppress(UserError, ApiError, TimeoutError):
        if cause := _CAUSES.get(reason):
            report = await asyncio.wait_for(reach.find(key.name), 5)
            return advice.advise(cause, report["functions"][0], report["controller"])
    return ""
