"""What is known of an installation before the checks begin. Any part of it may be missing."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from controller.kube.client import ApiError, NotFound
from controller.kube.resources import DEPLOYMENTS, PODS, SERVICE_ACCOUNTS, Resource
from controller.records import Pod
from controller.settings import Settings
from shared import settings
from shared.errors import UserError
from shared.labels import FISSION_FETCHER_ACCOUNT
from shared.wire import Json
from warmpool.commands.access import Access, unwatched

# `otherwise` is an `ok` that is shown only if the check has found nothing else.
Result = Literal["ok", "otherwise", "warning", "failed", "skipped"]
Finding = tuple[Result, str]

CONTROLLERS = "app.kubernetes.io/name=warmpool,app.kubernetes.io/component=controller"
ROUTERS = "application=fission-router"


class Unknown(Exception):
    """A check lacks what it needs to tell."""


@dataclass
class Site:
    reach: Access
    status: Json | None = None
    silence: str = ""  # why there is no status
    deployment: Json | None = None  # the chart's

    @classmethod
    async def survey(cls, reach: Access) -> Self:
        site, reach.may_use_mailbox = cls(reach), False  # since it changes nothing
        await reach.api.get("/version")  # with no cluster at all, one line says enough
        try:
            site.status = await reach.status(reach.namespace)
            reach.home = site.status["controller"]["namespace"]
        except (UserError, ApiError) as error:
            site.silence = str(error)
        with contextlib.suppress(ApiError):
            found = await reach.api.items(DEPLOYMENTS.path(reach.home), {"labelSelector": CONTROLLERS})
            if len(found) == 1:
                site.deployment, reach.home = found[0], found[0]["metadata"]["namespace"]
        return site

    @property
    def report(self) -> Json:
        if self.status is None:
            raise Unknown("no controller answers")
        return self.status

    @property
    def settings(self) -> Settings:
        """From the Deployment, which can be read when no controller starts. Else the part in the status."""
        if self.deployment is None:
            controller = self.report["controller"]
            return Settings(
                namespace=controller["namespace"],
                namespaces=tuple(controller["namespaces"]),
                all_namespaces=controller["allNamespaces"],
                function_namespace=controller["functionNamespace"],
                enable_istio=controller["istio"],
                webhook_secret=controller["webhookSecret"],
                webhook_service=controller["webhookService"],
                webhook_configuration=controller["webhookConfiguration"],
            )
        return settings_of(self.deployment)

    async def objects(self, kind: Resource, namespace: str = "", selector: str = "") -> list[Json]:
        """None where the kind has no CRD."""
        try:
            return await self.reach.api.items(kind.path(namespace), {"labelSelector": selector})
        except NotFound:
            return []

    async def served(self, kind: Resource) -> list[Json]:
        found = await self.objects(kind, self.reach.namespace)
        return [raw for raw in found if not unwatched(self.report, raw["metadata"]["namespace"])]

    async def has_pull_secret(self, package: Json) -> bool:
        """For one with an image. Those of Fission's ServiceAccount count too."""
        account = SERVICE_ACCOUNTS.path(package["metadata"]["namespace"], FISSION_FETCHER_ACCOUNT)
        oci = package["spec"]["deployment"]["oci"]
        return "imagePullSecrets" in oci | (await self.reach.api.find(account) or {})

    async def pods(self, selector: str, namespace: str = "") -> list[Json]:
        """Less those that have ended or are ending."""
        found = await self.objects(PODS, namespace, selector)
        return [raw for raw in found if not ((pod := Pod.parse(raw)).terminating or pod.finished)]


def name_of(item: Json) -> str:
    """Of an object's metadata, or of an entry in the status."""
    return f"{item['namespace']}/{item['name']}"


def settings_of(deployment: Json, overrides: Sequence[str] = ()) -> Settings:
    containers = deployment["spec"]["template"]["spec"]["containers"]
    container = next((item for item in containers if item["name"] == "controller"), containers[0])
    known = tuple(f"{item.flag}=" for item in settings.describe(Settings))  # its release may not be ours
    flags = [flag for flag in container.get("args", ()) if flag.startswith(known)]
    variables = {item["name"]: item.get("value", "") for item in container.get("env", ())}
    variables["POD_NAMESPACE"] = deployment["metadata"]["namespace"]
    return settings.load(Settings, "controller", [*flags, *overrides], variables)
