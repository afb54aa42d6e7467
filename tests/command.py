"""Runs `warmpool` as a user does, with nothing of the caller's own environment."""

import asyncio
import contextlib
import json
import os
import pty
import re
import sys
from dataclasses import dataclass

from hack import ROOT


@dataclass
class Done:
    status: int
    raw: bytes
    err: str

    @property
    def out(self):
        """Of a command that worked."""
        assert (self.status, self.err) == (0, ""), self
        return self.raw.decode()

    @property
    def cause(self):
        """Of a command that failed, as it must: with one line."""
        assert self.status in (1, 2) and re.fullmatch(r"warmpool \w+: .+\n", self.err), self
        return self.err.partition(": ")[2].strip()

    def json(self):
        return json.loads(self.out)

    def row(self, name):
        """The cells of the table row that holds `name`, by their heading."""
        for table in self.out.split("\n\n"):
            header, *rows = (re.split(r" {3,}", line) for line in table.splitlines())
            for row in rows:
                if name in row:
                    return dict(zip(header, row, strict=True))
        raise AssertionError(f"no row has {name}:\n{self.out}")


class Warmpool:
    """`await warmpool("status", "-A")`. Keyword arguments are variables."""

    def __init__(self, **variables):
        self._variables = {"PATH": os.environ["PATH"], "HOME": "/nonexistent", **variables}

    @classmethod
    def of(cls, space):
        """With only a kubeconfig. The tests share a cluster, so it is told which installation is meant."""
        return cls(KUBECONFIG=space.cluster.kubeconfig, WARMPOOL_NAMESPACE=space.name)

    async def __call__(self, *arguments, stdin=b"", **variables):
        async with self.start(*arguments, **variables) as process:
            return await finish(process, stdin)

    @contextlib.asynccontextmanager
    async def start(self, *arguments, stdout=asyncio.subprocess.PIPE, **variables):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "warmpool", *map(str, arguments)),
            stdin=asyncio.subprocess.PIPE,
            stdout=stdout,
            stderr=asyncio.subprocess.PIPE,
            cwd=ROOT,
            env={name: str(value) for name, value in (self._variables | variables).items()},
        )
        try:
            yield process
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()

    @contextlib.asynccontextmanager
    async def terminal(self, *arguments):
        """Gives the process, and a function for all that it has written to its terminal so far."""
        master, slave = pty.openpty()
        os.set_blocking(master, False)
        written = bytearray()

        def screen():
            with contextlib.suppress(BlockingIOError):
                while True:
                    written.extend(os.read(master, 1 << 16))
            return written.decode(errors="replace")

        loop = asyncio.get_running_loop()
        loop.add_reader(master, screen)
        try:
            async with self.start(*arguments, stdout=slave, TERM="xterm", COLUMNS=200) as process:
                yield process, screen
        finally:
            loop.remove_reader(master)
            os.close(master)
            os.close(slave)

    async def on_terminal(self, *arguments):
        async with self.terminal(*arguments) as (process, screen):
            done = await finish(process)
            return Done(done.status, screen().encode(), done.err)


async def finish(process, stdin=b""):
    out, err = await asyncio.wait_for(process.communicate(stdin), 120)
    return Done(process.returncode, out, err.decode())
