"""Picks a subcommand and imports only that one, so that each program pays only for itself."""

import importlib
import io
import os
import sys

from shared.errors import UserError, printable
from warmpool import __version__

# Each module has `main(argv) -> int`.
COMMANDS = {
    "controller": ("controller.main", "Run the pools and serve Fission's executor API"),
    "webhook": ("webhook.main", "Apply pod-spec patches and Istio settings at admission"),
    "fetcher": ("fetcher.main", "Load a function into this pod (the sidecar)"),
    "status": ("warmpool.commands.status", "Show each pool and function"),
    "top": ("warmpool.commands.top", "Rank functions by the time that callers waited"),
    "explain": ("warmpool.commands.explain", "Say why a function is slow or failing"),
    "wait": ("warmpool.commands.wait", "Wait until a function's stored code serves, or has failed"),
    "logs": ("warmpool.commands.logs", "Print the logs of a function's pods"),
    "invoke": ("warmpool.commands.invoke", "Call a function without a router"),
    "preview": ("warmpool.commands.preview", "Show the pod that an Environment gets"),
    "doctor": ("warmpool.commands.doctor", "Check an installation"),
    "cleanup": ("warmpool.commands.cleanup", "Remove everything that the controller made"),
}


def usage() -> str:
    commands = "\n".join(f"  {name:<12}{summary}" for name, (_, summary) in COMMANDS.items())
    return (
        "usage: warmpool [--version] COMMAND [--help] ...\n\n"
        f"A pool manager for Fission.\n\ncommands:\n{commands}"
    )


def _command_first(words: list[str]) -> list[str]:
    """As for kubectl, flags may come before it: `warmpool -n shop status`."""
    at = 0
    while at < len(words) and words[at].startswith("-") and words[at] not in ("-h", "--help", "--version"):
        at += 1 if "=" in words[at] or words[at] in ("-A", "--all-namespaces") else 2
    return [words[at], *words[:at], *words[at + 1 :]] if at < len(words) else words


def main() -> int:
    name, *argv = _command_first(sys.argv[1:]) or [""]
    if name in ("-h", "--help", "help"):
        print(usage())
        return 0
    if name == "--version":
        print(f"warmpool {__version__}")
        return 0
    if name not in COMMANDS:
        print(f"warmpool: unknown command {name!r}; see --help" if name else usage(), file=sys.stderr)
        return 2
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for what the locale cannot spell
    try:
        status: int = importlib.import_module(COMMANDS[name][0]).main(argv)
        sys.stdout.flush()
    except UserError as error:
        print(f"warmpool {name}: {printable(str(error))}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # `| head` has seen enough; keep the flush at exit quiet too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


if __name__ == "__main__":
    sys.exit(main())
