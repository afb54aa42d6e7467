"""A child process that logs to a file and cannot outlive us, even if we are killed."""

import asyncio
import contextlib
import ctypes
import os
import random
import signal
import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from hack import ROOT
from hack.waiting import eventually
from shared.errors import UserError

_PR_SET_PDEATHSIG = 1
_INHERITED = ("PATH", "HOME", "LANG", "TMPDIR", "LD_LIBRARY_PATH", "PYTHONPYCACHEPREFIX")

_libc = ctypes.CDLL(None)
_given_ports: set[int] = set()


def free_port() -> int:
    """A loopback port below those that outgoing connections take, so it stays free over a restart."""
    for port in random.SystemRandom().sample(range(15000, 32000), 1000):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _given_ports:
                _given_ports.add(port)
                return port
    raise UserError("found no free port on 127.0.0.1")


class Process:
    def __init__(self, child: asyncio.subprocess.Process, log: Path) -> None:
        self._child = child
        self.pid = child.pid
        self.log = log

    @classmethod
    async def start(
        cls, command: Sequence[str | Path], log: Path, *, env: Mapping[str, str] = {}, cwd: Path = ROOT
    ) -> Self:
        """Of our own variables it gets only the basic ones, so that a user's settings cannot leak in."""
        parent = os.getpid()

        def die_with_parent() -> None:
            _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() != parent:
                os._exit(1)

        with log.open("ab") as output:
            child = await asyncio.create_subprocess_exec(
                *map(str, command),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=cwd,
                env={**{name: os.environ[name] for name in _INHERITED if name in os.environ}, **env},
                start_new_session=True,  # Ctrl-C reaches only us, and we stop things in order
                preexec_fn=die_with_parent,
            )
        return cls(child, log)

    @property
    def returncode(self) -> int | None:
        return self._child.returncode

    @property
    def logs(self) -> str:
        return self.log.read_text(errors="replace")

    def tail(self, lines: int = 20) -> str:
        return "\n".join(self.logs.splitlines()[-lines:])

    def signal(self, number: int) -> None:
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    async def wait(self, timeout: float | None = 60) -> int:
        async with asyncio.timeout(timeout):
            return await self._child.wait()

    async def kill(self) -> int:
        self.signal(signal.SIGKILL)
        return await self.wait()

    async def stop(self, grace: float = 30) -> int:
        """SIGTERM, then SIGKILL after `grace`. Returns the exit status."""
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)
        try:
            return await self.wait(grace)
        except TimeoutError:
            return await self.kill()

    async def until(self, ready: Callable[[], Awaitable[bool]], timeout: float = 120) -> None:
        """Waits for `ready`. Fails with the end of the log if the process exits or takes too long."""

        async def settled() -> bool:
            return self.returncode is not None or await ready()

        try:
            await eventually(settled, timeout)
        except AssertionError:
            raise UserError(f"{self.log.stem} was not ready in {timeout:g} s:\n{self.tail()}") from None
        if self.returncode is not None:
            raise UserError(f"{self.log.stem} exited with status {self.returncode}:\n{self.tail()}")
