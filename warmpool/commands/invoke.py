"""`warmpool invoke`: takes a lease as a router would, calls the pod, and gives the lease back."""

import argparse
import asyncio
import base64
import contextlib
import os
import re
import signal
import sys
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from controller.kube.client import ApiError
from controller.records import Key
from shared import labels, settings
from shared.errors import UserError, printable
from shared.wire import Json
from warmpool.commands import access, arguments, output
from warmpool.commands.access import Access
from warmpool.commands.routes import Late, Reply

IN_FLIGHT = 1.0  # after Ctrl-C, for an address that may be on its way
TOKEN = r"[-!#$%&'*+.^_`|~0-9A-Za-z]+"


def main(argv: Sequence[str]) -> int:
    parser = arguments.Parser("invoke", "Calls a function without a router, and prints its answer.")
    parser.add_function()
    add, checked = parser.add_argument, arguments.checked
    method = settings.matching(TOKEN, "an HTTP method")
    header = settings.matching(rf"{TOKEN}:[^\x00-\x08\x0a-\x1f\x7f]*", "of the form `Name: value`")
    add("-X", "--method", type=checked(method), help="default: GET, or POST with --data")
    add("-d", "--data", help="the body; @FILE reads a file, and @- standard input")
    add("-H", "--header", type=checked(header), action="append", default=[], help="`Name: value`; repeatable")
    add("--path", default="/", help="with any query; default /")
    add("--timeout", type=checked(settings.duration), default=180, help="longest wait for a pod; default 3m")
    options = parser.read(argv)
    body = _body(options.data)
    try:
        return access.run(options, lambda reach: _invoke(reach, options, body))
    except asyncio.CancelledError:
        return 128 + signal.SIGTERM


def _body(data: str | None) -> bytes | None:
    if data is None or not data.startswith("@"):
        return None if data is None else os.fsencode(data)
    try:
        return sys.stdin.buffer.read() if data == "@-" else Path(data[1:]).read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {data[1:]}: {error.strerror}") from None


async def _invoke(reach: Access, options: argparse.Namespace, body: bytes | None) -> None:
    report = await reach.find(options.function)
    (function,) = report["functions"]
    if not function["served"]:
        raise UserError(function["blocker"]["message"])
    master, source = await reach.signing_key(report)
    if function["blocker"] and sys.stderr.isatty():
        print(printable(f"Note: {function['blocker']['message']}"), file=sys.stderr)

    began = time.monotonic()
    async with _Lease(reach, function, master, source).held(options.timeout) as address:
        waited = time.monotonic() - began
        pod = await _pod_at(reach, function, address)
        reply = await reach.route_to(pod, address).request(
            options.method or ("GET" if body is None else "POST"),
            "/" + quote(os.fsencode(options.path.removeprefix("/")), safe="%/:?@!$&'()*+,;=[]"),
            body,
            _headers(function, options.header),
            function["timeoutSeconds"],  # as a router does; the lease runs out soon after
        )
    # Only now, since a slow reader of our output must not keep the lease.
    if options.output:
        output.show_json({"pod": str(pod), "waitSeconds": round(waited, 4), **_described(reply)})
    else:
        _print(reply.body)
    if reply.status >= 400:
        raise UserError(f"the function answered with status {reply.status}")


class _Lease:
    def __init__(self, reach: Access, function: Json, master: bytes, source: str) -> None:
        self._reach = reach
        self._explain = f"warmpool explain {function['name']} -n {function['namespace']}"
        self._metadata = _metadata(function)
        self._master = master
        self._source = source

    @contextlib.asynccontextmanager
    async def held(self, timeout: float) -> AsyncIterator[str]:
        """Ctrl-C, SIGTERM and SIGHUP all cancel this task, and the lease is given back all the same."""
        with _cancelled_by(signal.SIGTERM, signal.SIGHUP):
            taking = asyncio.create_task(self._take(timeout))
            try:
                yield await asyncio.shield(taking)
            finally:
                ending = asyncio.create_task(self._end(taking))
                try:
                    await asyncio.shield(ending)  # a signal that comes only now must not stop it either
                finally:
                    await ending

    async def _take(self, timeout: float) -> str:
        path, body = "/v2/getServiceForFunction", {"metadata": self._metadata}
        try:
            reply = await self._reach.request("POST", path, body, self._master, timeout)
        except Late:
            raise UserError(f"no pod within {timeout:g} s; see `{self._explain}`") from None
        if reply.status == 401:
            raise UserError(f"the controller refuses the key from {self._source}, or this clock is wrong")
        if reply.status != 200:
            raise UserError(reply.cause)
        return reply.body.decode(errors="replace")

    async def _end(self, taking: asyncio.Task[str]) -> None:
        try:
            address = await asyncio.wait_for(taking, IN_FLIGHT)
        except (TimeoutError, UserError):
            return  # there is no lease, or the controller ends it on seeing us leave
        body = {"FnMetadata": self._metadata, "FnExecutorType": labels.POOLMGR, "ServiceURL": address}
        try:
            reply = await self._reach.request("POST", "/v2/unTapService", body, self._master)
            if reply.status != 200:
                raise UserError(reply.cause)
        except (UserError, ApiError) as error:  # which must not cost the user the function's answer
            print(printable(f"warmpool invoke: the lease is left to expire: {error}"), file=sys.stderr)


def _metadata(function: Json) -> Json:
    """As a router sends it."""
    name, _, version = function["name"].partition(":")
    metadata = {field: function[field] for field in ("namespace", "uid", "generation")} | {"name": name}
    return metadata | ({"labels": {labels.FUNCTION_VERSION: version}} if version else {})


@contextlib.contextmanager
def _cancelled_by(*signals: int) -> Iterator[None]:
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert task
    for number in signals:
        loop.add_signal_handler(number, task.cancel)
    try:
        yield
    finally:
        for number in signals:
            loop.remove_signal_handler(number)


async def _pod_at(reach: Access, function: Json, address: str) -> Key:
    """Asks again, since a cold start has brought a new pod, and addresses are reused."""
    for found in (await reach.status(function["namespace"], function["name"]))["functions"]:
        for pod in found["pods"]:
            if pod["address"] == address:
                return Key(pod["namespace"], pod["name"])
    raise UserError(f"the pod at {address} went away before it could be called")


def _headers(function: Json, given: list[str]) -> dict[str, str]:
    """A runtime that holds many functions picks one by the router's headers."""
    values: dict[str, list[str]] = {}
    for name, value in (header.split(":", 1) for header in given):
        values.setdefault(name.title(), []).append(value.strip())
    metadata = _metadata(function)
    routers = {f"X-Fission-Function-{name.title()}": metadata[name] for name in ("uid", "name", "namespace")}
    return {name: ("; " if name == "Cookie" else ",").join(parts) for name, parts in values.items()} | routers


def _described(reply: Reply) -> Json:
    headers: dict[str, list[str]] = {}
    for name, value in reply.headers:
        headers.setdefault(printable(name), []).append(printable(value))
    try:
        body = {"body": reply.body.decode()}
    except UnicodeDecodeError:
        body = {"bodyBase64": base64.b64encode(reply.body).decode()}
    return {"status": reply.status, "headers": headers, **body}


def _print(body: bytes) -> None:
    """Byte for byte, unless a terminal would obey some of them."""
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(body)
    elif body:
        text = body.decode(errors="backslashreplace").replace("\r\n", "\n").removesuffix("\n")
        print(re.sub(r"[^\n\t]+", lambda line: printable(line[0]), text))
    sys.stdout.flush()
