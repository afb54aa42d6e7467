"""The flags that the commands share, after kubectl's."""

import argparse
import os
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeVar

from shared import settings
from shared.settings import BadSetting

T = TypeVar("T")

_url = settings.matching(r"https?://[^\s/?#@]+(/[^\s?#]*)?", "a URL such as http://127.0.0.1:8888")


def checked(read: Callable[[str], T]) -> Callable[[str], T]:
    """Makes a parser of `shared.settings` into an argparse type."""

    def convert(text: str) -> T:
        try:
            if (value := read(text)) not in ("", ()):
                return value
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{text!r} {error}") from None
        raise argparse.ArgumentTypeError("is empty")  # which could stand for all namespaces

    return convert


def _function(text: str) -> str:
    function, _, version = text.removeprefix("function/").partition(":")
    return ":".join(filter(None, map(settings.object_name, (function, version)))) if function else ""


class OneLineErrors(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadSetting(f"{message}; see --help")


class Parser(OneLineErrors):
    def __init__(self, command: str, description: str) -> None:
        super().__init__(f"warmpool {command}", description=description, allow_abbrev=False)
        add, namespace = self.add_argument, checked(settings.namespace_name)
        add("-n", "--namespace", type=namespace, help="of the functions; default: the context's")
        add("-A", "--all-namespaces", action="store_true", help="look in every namespace")
        add("-o", "--output", choices=["json"], help="for programs")
        add("--kubeconfig", default="", metavar="FILE", help="as for kubectl")
        add("--context", default="", help="as for kubectl")
        add(
            "--controller-namespace",
            type=namespace,
            default=os.environ.get("WARMPOOL_NAMESPACE") or None,
            metavar="NAMESPACE",
            help="where warmpool is installed; default: where its Lease is [WARMPOOL_NAMESPACE]",
        )
        add("--url", type=checked(_url), help="call a controller here, not through Kubernetes [WARMPOOL_URL]")

    def add_function(self) -> None:
        self.add_argument("function", type=checked(_function), metavar="FUNCTION", help="or FUNCTION:VERSION")

    def read(self, argv: Sequence[str]) -> argparse.Namespace:
        options = self.parse_args(argv)
        # A cluster that is named on the command line beats a URL that is left over in the shell.
        if not (options.url or options.kubeconfig or options.context):
            try:
                options.url = _url(text := os.environ.get("WARMPOOL_URL", ""))
            except ValueError as error:
                raise BadSetting(f"WARMPOOL_URL: {text!r} {error}") from None
        return options
