"""`warmpool doctor`: `site` gathers what the checks share, and each check gives findings."""

import argparse
import asyncio
from collections.abc import AsyncIterator, Callable, Sequence

from controller.kube.client import ApiError
from shared.errors import UserError
from warmpool.commands import access, arguments, output
from warmpool.commands.access import Access
from warmpool.commands.doctor import (
    admission,
    executor,
    exposure,
    forwarded,
    mesh,
    network,
    path,
    rights,
    rollouts,
    router,
    serving,
)
from warmpool.commands.doctor.site import Finding, Site, Unknown
from warmpool.commands.output import Styled, Table

Check = Callable[[Site], AsyncIterator[Finding]]

CHECKS: dict[str, Check] = {
    "crds": serving.crds,
    "leader": serving.leader,
    "rollouts": rollouts.deployments,
    "reconciles": serving.reconciles,
    "nodes": serving.nodes,
    "path": path.replicas,
    "mesh": mesh.mesh,
    "permissions": rights.permissions,
    "admission": admission.dry_run,
    "certificate": admission.certificate,
    "signing": router.signing,
    "router": router.routers,
    "namespaces": router.namespaces,
    "network": network.policies,
    "triggers": exposure.triggers,
    "registries": exposure.registries,
    "provisioner": executor.provisioner,
    "executor": executor.settings,
    "forwarded": forwarded.environments,
    "unneeded": forwarded.unneeded,
    "pools": serving.pools,
    "functions": serving.functions,
}
STYLES = {"ok": output.GOOD, "warning": output.DOUBTFUL, "failed": output.BAD, "skipped": output.FAINT}


def main(argv: Sequence[str]) -> int:
    description = (
        "Checks an installation, and changes nothing. It covers all namespaces, unless -n names one."
    )
    parser = arguments.Parser("doctor", description)
    parser.add_argument(
        "--check",
        action="append",
        choices=CHECKS,
        metavar="NAME",
        help=f"run only this check; may be repeated. One of {', '.join(CHECKS)}",
    )
    parser.add_argument("--strict", action="store_true", help="fail on a warning or a skipped check too")
    options = parser.read(argv)
    options.all_namespaces |= not options.namespace
    return access.run(options, lambda reach: _doctor(reach, options))


async def _doctor(reach: Access, options: argparse.Namespace) -> None:
    site = await Site.survey(reach)
    names = [name for name in CHECKS if name in (options.check or CHECKS)]
    results = await asyncio.gather(*(_run(CHECKS[name], site) for name in names))
    found = [(name, *finding) for name, findings in zip(names, results, strict=True) for finding in findings]
    if options.output:
        keys = ("check", "result", "message")
        output.show_json({"checks": [dict(zip(keys, row, strict=True)) for row in found]})
    else:
        rows = [(name, Styled(result, STYLES[result]), message) for name, result, message in found]
        output.show([Table(("CHECK", "RESULT", "DETAIL"), rows)])
    failing = ("failed", "warning", "skipped") if options.strict else ("failed",)
    if failed := dict.fromkeys(name for name, result, _ in found if result in failing):
        raise UserError(f"{output.count(len(failed), 'check')} failed: {', '.join(failed)}")


async def _run(check: Check, site: Site) -> list[Finding]:
    findings: list[Finding] = []
    try:
        async for result, message in check(site):
            if result != "otherwise" or not findings:
                findings.append(("ok" if result == "otherwise" else result, message))
    except (Unknown, UserError, ApiError) as error:
        unknown = isinstance(error, Unknown) or (isinstance(error, ApiError) and error.status == 403)
        findings.append(("skipped" if unknown else "failed", str(error)))
    return list(dict.fromkeys(findings))
