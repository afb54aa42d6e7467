"""Keeps a local cluster, with the webhook and a controller, running in the background."""

import asyncio
import contextlib
import fcntl
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from hack import ROOT, tools
from hack.local.cluster import SECRET_VARIABLE, local_cluster
from hack.local.node import REAL_IMAGE
from shared.errors import UserError

FOLDER = ROOT / ".cluster"
ENV, LOG = FOLDER / "env", FOLDER / "cluster.log"
PID = FOLDER / "pid"  # locked for as long as that process lives
START_TIMEOUT, STOP_TIMEOUT = 300, 60
USAGE = "usage: python -m hack.local up [CONTROLLER FLAG...] | down"


def up(flags: list[str]) -> None:
    if owner():
        if flags or not ENV.exists():
            raise UserError("A cluster is running already. `make cluster-down` stops it.")
        print("The cluster is running already.")
    else:
        tools.prefix("local")
        print("Starting etcd, Kubernetes, the webhook and the controller", flush=True)
        _start(flags)
    print(
        "\n  . .cluster/env"
        "\n  kubectl apply -f examples/hello.yaml"
        "\n  warmpool invoke hello"
        "\n\nIts logs are in .cluster/, and `make cluster-down` stops it."
    )


def _start(flags: list[str]) -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(0o700)
    with LOG.open("w") as log:
        child = subprocess.Popen(
            [sys.executable, "-m", "hack.local", "serve", *flags],
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    deadline = time.monotonic() + START_TIMEOUT
    try:
        while not ENV.exists():
            if child.poll() is not None or time.monotonic() > deadline:
                raise UserError(f"The cluster did not start: {LOG.read_text().strip()}")
            time.sleep(0.1)
    except BaseException:
        child.kill()  # its children die with it
        raise


def down() -> None:
    if pid := owner():
        os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + STOP_TIMEOUT
        while owner():
            if time.monotonic() > deadline:
                os.kill(pid, signal.SIGKILL)
            time.sleep(0.1)
    shutil.rmtree(FOLDER, ignore_errors=True)
    print("The cluster is stopped." if pid else "No cluster is running.")


def owner() -> int | None:
    """The process that runs the cluster. The lock keeps a stale file from naming a stranger."""
    with contextlib.suppress(FileNotFoundError), PID.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(file.read())
    return None


async def serve(flags: list[str]) -> None:
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    PID.write_text(str(os.getpid()))
    fcntl.flock(os.open(PID, os.O_RDONLY), fcntl.LOCK_EX)  # never closed
    async with local_cluster(FOLDER) as cluster:
        controller = await cluster.controller("--all-namespaces", *flags, secret=secrets.token_hex(32))
        try:
            variables = {
                "KUBECONFIG": str(cluster.kubeconfig),
                "WARMPOOL_URL": controller.url,
                "WARMPOOL_RUNTIME_IMAGE": REAL_IMAGE,
                SECRET_VARIABLE: controller.secret,
            }
            _write_env(variables, f"{cluster.programs}:{Path(sys.executable).parent}")
            await stop.wait()
        finally:
            await controller.close()


def _write_env(variables: dict[str, str], programs: str) -> None:
    lines = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
    draft = ENV.with_suffix(".new")
    draft.write_text("".join(lines) + f'export PATH={shlex.quote(programs)}:"$PATH"\n')
    draft.rename(ENV)  # `up` takes its presence to mean ready


if __name__ == "__main__":
    try:
        match sys.argv[1:]:
            case ["up", *flags]:
                up(flags)
            case ["serve", *flags]:
                asyncio.run(serve(flags))
            case ["down"]:
                down()
            case _:
                sys.exit(USAGE)
    except UserError as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        sys.exit(130)
