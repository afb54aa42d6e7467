"""`preview --server`: dry runs of what the author, the controller and the ReplicaSet would create."""

import argparse
import contextlib
from collections.abc import Callable

from controller.kube import client, resources
from controller.kube.client import ApiError, Client, Conflict, NotFound
from controller.kube.resources import Resource
from controller.leader.pool import deployable, template
from controller.settings import Settings
from shared import labels
from shared.labels import FETCHER_ACCOUNT, FISSION_FETCHER_ACCOUNT
from shared.podspec import patch_file
from shared.wire import Json
from warmpool.commands import access
from warmpool.commands.doctor import site
from warmpool.commands.preview.files import Manifest
from warmpool.commands.preview.pods import Preview, Previewer

PATCH_ANNOTATION = "warmpool/pod-spec-patch"  # where the chart keeps the patch, on the controller's pods
TIMEOUT = 35.0  # admission may take 30 s
UNSTAMPED = "preview"  # with no stamp, the webhook would take what admission adds for the author's own
_WRITTEN = ("name", "namespace", "labels", "annotations")  # the rest of the metadata is the API server's


async def previews(
    manifests: list[Manifest],
    options: argparse.Namespace,
    flags: list[str],
    settings: Settings,
    patch: Json,
    say: Callable[[str], None],
) -> list[Preview]:
    async with client.connect(settings.kubeconfig, options.context) as api:
        if controller := await _installed(api):
            if not settings.pod_spec_patch:
                annotations = controller["spec"]["template"]["metadata"].get("annotations", {})
                patch = patch_file.parse(annotations.get(PATCH_ANNOTATION, ""), "the installed patch")
            settings = site.settings_of(controller, flags)
        else:
            say("warning: found no controller of the chart's, so its flags and patch are those given here")
        previewer = Previewer(settings, patch, options.namespace or api.namespace)
        trial = _Trial(api, previewer, {*settings.watched} if controller else {""})
        return await access.each(trial.preview, manifests)


async def _installed(api: Client) -> Json | None:
    """The controller's Deployment, if there is one and we may see it."""
    for namespace in ("", "warmpool"):
        try:
            found = await api.items(
                resources.DEPLOYMENTS.path(namespace), {"labelSelector": site.CONTROLLERS}
            )
            return found[0] if len(found) == 1 else None
        except ApiError as error:
            if error.status != 403:
                raise
    return None


class _Trial:
    def __init__(self, api: Client, previewer: Previewer, watched: set[str]) -> None:
        self._watched = watched
        self._api = api
        self._previewer = previewer
        self._settings = previewer.settings

    async def preview(self, manifest: Manifest) -> Preview:
        preview = self._previewer.start(manifest)
        namespace = preview.environment.key.namespace
        self._previewer.admit(preview, await self._account(self._settings.pool_namespace(namespace)))
        if preview.refusal:
            return preview
        if not {"", namespace} & self._watched:
            preview.refusal = f"the installed controller does not watch namespace {namespace}"
            return preview
        try:
            await self._environment(preview)
            await self._pod(preview, await self._deployment(preview))
        except ApiError as error:
            if error.status in (0, 401):  # no verdict on this Environment, nor on any other
                raise
            preview.refusal = str(error)
        return preview

    async def _account(self, namespace: str) -> str:
        """The controller makes its own with the first pool. Until then `default` stands in for it."""
        if self._settings.fetcher_service_account:
            return self._settings.fetcher_service_account
        for name in (FISSION_FETCHER_ACCOUNT, FETCHER_ACCOUNT):
            with contextlib.suppress(ApiError):
                await self._api.get(resources.SERVICE_ACCOUNTS.path(namespace, name))
                return name
        return "default"

    async def _environment(self, preview: Preview) -> None:
        metadata = {key: value for key, value in preview.manifest["metadata"].items() if key in _WRITTEN}
        body = {"apiVersion": "fission.io/v1", "kind": "Environment", "metadata": metadata}
        # It may exist already, and its kind may not be installed yet.
        with contextlib.suppress(Conflict, NotFound):
            await self._try(resources.ENVIRONMENTS, body | {"spec": preview.manifest["spec"]})

    async def _deployment(self, preview: Preview) -> Json:
        """Gives the template that the controller would settle on."""
        for choice in preview.templates:
            try:
                with contextlib.suppress(Conflict):  # which comes after admission and validation
                    manifest = template.deployment(preview.environment, self._settings, choice, 1)
                    await self._try(resources.DEPLOYMENTS, manifest)
                break
            except ApiError as error:
                if choice is preview.templates[-1] or not deployable.is_verdict(error.status, str(error)):
                    raise
        return choice

    async def _pod(self, preview: Preview, chosen: Json) -> None:
        """First as we would admit it, which needs no webhook. If one then stamps it, from the start."""
        metadata = preview.pod["metadata"]
        annotations = metadata["annotations"] | {labels.STAMP: UNSTAMPED}
        answer = await self._try(
            resources.PODS, {**preview.pod, "metadata": metadata | {"annotations": annotations}}
        )
        stamp = answer["metadata"]["annotations"].get(labels.STAMP)
        if stamp == UNSTAMPED:
            preview.warnings.append(
                "warmpool's webhook does not see this pod, and it gets no pool until it does"
            )
            return
        if stamp != self._previewer.mutation.stamp:
            preview.warnings.append(
                "the cluster's webhook has another patch or other flags than this preview"
            )
        await self._try(resources.PODS, self._previewer.pod_of(preview.environment, chosen))

    async def _try(self, resource: Resource, body: Json) -> Json:
        path = resource.path(body["metadata"]["namespace"])
        return await self._api.request("POST", path, body, query={"dryRun": "All"}, timeout=TIMEOUT)
