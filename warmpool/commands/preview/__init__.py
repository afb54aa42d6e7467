"""`warmpool preview`: each Environment's pod, from the controller's template and the webhook's mutation."""

import argparse
import sys
from collections.abc import Sequence

from controller.settings import Settings
from shared import settings
from shared.errors import UserError, printable
from shared.podspec import documents, patch_file
from warmpool.commands.preview import files, functions, pods, report
from warmpool.commands.preview.pods import Preview, Previewer


def main(argv: Sequence[str]) -> int:
    options, flags = _parser().parse_known_args(argv)
    if options.pod_spec_patch is not None:
        flags.append(f"--pod-spec-patch={options.pod_spec_patch}")
    config = settings.load(Settings, "preview", flags)
    if [*options.filename, config.pod_spec_patch].count("-") > 1:
        raise UserError("standard input can be read only once")
    patch = patch_file.load(config.pod_spec_patch, lambda text: _say(f"warning: {text}"))
    found, failures = files.read(options.filename, options.recursive)
    if not (found or failures):
        names = ", ".join(map(documents.name, options.filename))
        raise UserError(f"no Environment, Function or Package in {names}")

    manifests = [manifest for manifest in found if manifest.kind == "Environment"]
    if options.server:
        from warmpool.commands import access
        from warmpool.commands.preview import server  # these bring the network libraries

        previews = access.complete(server.previews(manifests, options, flags, config, patch, _say))
    else:
        previewer = Previewer(config, patch, options.namespace or "default")
        previews = [previewer.offline(manifest) for manifest in manifests]
    _show(previews, as_json=options.output == "json")
    for name in pods.unmatched(patch, previews):
        _say(f"warning: the patch's container {name} has no image and is in no pod here, so it is left out")
    failures += _review([manifest for manifest in found if manifest.kind != "Environment"])
    for failure in failures:
        _say(failure)
    return 1 if failures or any(preview.refusal for preview in previews) else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "warmpool preview",
        description="Shows the pod that an Environment gets, and what admission changed. Names the slips in"
        " Functions and Packages too. Needs no cluster.",
        epilog="Flags and variables of `warmpool controller` apply too: --enable-istio, --allow-unsafe, ...",
        allow_abbrev=False,
    )
    add = parser.add_argument
    paths = "Files or folders of manifests; - for stdin"
    add("-f", "--filename", action="extend", nargs="+", required=True, metavar="FILE", help=paths)
    add("-R", "--recursive", action="store_true", help="Read the folders inside a folder too")
    add("--pod-spec-patch", metavar="FILE", help="The operator's PodSpec patch")
    add("-n", "--namespace", default="", help="Namespace of Environments that name none")
    add("-o", "--output", choices=("yaml", "json"), default="yaml")
    add(
        "--server",
        action="store_true",
        help="Have the API server try the Deployment and the pod, as a dry run",
    )
    add("--context", default="", help="With --server: as for kubectl, and so is --kubeconfig")
    return parser


def _show(previews: list[Preview], *, as_json: bool) -> None:
    """The pods go to standard output, and all that needs attention to standard error."""
    if passed := [preview for preview in previews if not preview.refusal]:
        pages = map(report.as_json if as_json else report.as_yaml, passed)
        print(("\n" if as_json else "\n---\n").join(pages), flush=True)
    for preview in previews:
        subject = f"{preview.source}: Environment {preview.environment.key}"
        for warning in preview.warnings:
            _say(f"warning: {subject}: {warning}")
        if preview.refusal:
            _say(f"{subject}: {preview.refusal}")


def _review(manifests: list[files.Manifest]) -> list[str]:
    """Prints the warnings about Functions and Packages, and gives the refusals."""
    refusals = []
    for manifest in manifests:
        subject = f"{manifest.source}: {manifest.kind} {manifest.name}"
        warnings, refusal = functions.review(manifest)
        for warning in warnings:
            _say(f"warning: {subject}: {warning}")
        refusals += [f"{subject}: {refusal}"] if refusal else []
    return refusals


def _say(line: str) -> None:
    print(f"warmpool preview: {printable(line)}", file=sys.stderr)
