"""Runs a real node by hand: `up`, then `run helm install ...` or `run bash`, then `down`."""

import argparse
import re
import sys

from hack.node import cluster, images
from shared.errors import UserError


def main() -> int:
    parser = argparse.ArgumentParser("python -m hack.node", description=__doc__)
    parser.add_argument("--name", default="default", help="which node, where there are several")
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("up", help="start it unless it runs, and load images built from the work tree")
    actions.add_parser("down", help="end it and remove its state")
    for action, summary in (
        ("run", "run a command inside, with kubectl and helm set up"),
        ("once", "the same on a new node with those images, which ends with the command"),
    ):
        command = actions.add_parser(action, help=summary)
        command.add_argument("program")
        command.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not re.fullmatch(r"[a-z0-9][-a-z0-9]*", options.name):
        parser.error("--name takes lower-case letters, digits and dashes")

    cluster.check()
    node = cluster.Node(cluster.NODES / options.name)
    if options.action == "run":
        return node.call(options.program, *options.arguments)
    if options.action == "down":
        node.stop()
        return 0
    archives = images.ours()
    if options.action == "once":
        with cluster.Node.started() as node:
            node.load(*archives)
            return node.call(options.program, *options.arguments)
    if not node.running:
        node.start()
    node.load(*archives)
    print(f"The node is ready, with {images.WARMPOOL} and {images.RUNTIME}. Its logs are in {node.folder}.")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except UserError as failure:
        sys.exit(str(failure))
