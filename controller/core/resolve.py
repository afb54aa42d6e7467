"""Works out what a Function needs, so that a hopeless call is refused before it costs a pod."""

from collections.abc import Mapping
from dataclasses import dataclass

from controller.causes import Cause
from controller.core.errors import Blocked, Missing, NotOurs
from controller.records import ContentDigest, Environment, Function, Key, Package
from controller.settings import Settings
from shared import labels


@dataclass(frozen=True, slots=True)
class ResolvedFunction:
    function: Function
    package: Package

    secrets: list[str]  # their digests, in the order of the spec
    config_maps: list[str]

    revision: str
    """A digest of all that a pod is loaded from. It is stored on pods, so its inputs must not change."""

    def is_held_by(self, revision: str, generation: int) -> bool:
        """Whether a pod that is recorded with these holds the same code and files."""
        if revision == self.revision:
            return True
        # The first release stored a digest that has the generation in place of the entry point.
        inputs = [generation, self.package.digest, self.secrets, self.config_maps]
        return generation == self.function.generation and revision == labels.digest(inputs)


@dataclass(frozen=True)
class Catalog:
    """The stored objects, as far as they are known."""

    settings: Settings
    environments: Mapping[tuple[str, str], Environment]
    packages: Mapping[tuple[str, str], Package]
    secrets: Mapping[tuple[str, str], ContentDigest]
    config_maps: Mapping[tuple[str, str], ContentDigest]

    def check_ours(self, function: Function) -> None:
        settings, key = self.settings, function.key
        if function.executor != labels.POOLMGR:
            raise NotOurs(key, f"its executor type is {function.executor}")
        if function.serve is False:
            raise NotOurs(key, f"its annotation {labels.SERVE} is false")
        if not (function.serve or settings.serve == "all" or key.namespace in settings.serve_namespaces):
            raise NotOurs(key, f"neither its namespace nor an annotation {labels.SERVE} selects it")
        if function.deleting:
            raise Missing("Function", key)

    def resolve(self, function: Function) -> ResolvedFunction:
        self.check_ours(function)
        if function.error:
            raise Blocked(
                422, Cause.INVALID_FUNCTION, f"Function {function.key} is invalid: {function.error}"
            )
        self._check_references(function)
        if function.environment not in self.environments:
            raise Missing("Environment", function.environment)
        package = self._package(function)
        secrets = [_digest("Secret", self.secrets, key) for key in function.secrets]
        config_maps = [_digest("ConfigMap", self.config_maps, key) for key in function.config_maps]
        code = [str(function.environment), package.digest, function.entrypoint]
        revision = labels.digest([*code, sorted(set(secrets)), sorted(set(config_maps))])
        return ResolvedFunction(function, package, secrets, config_maps, revision)

    def _check_references(self, function: Function) -> None:
        settings, watched = self.settings, self.settings.watched
        for key in function.secrets:
            if key.name in settings.private_secrets:
                raise NotOurs(function.key, f"it asks for Secret {key}, which holds the platform's keys")
        for key in (function.environment, function.package, *function.secrets, *function.config_maps):
            if key.namespace == function.key.namespace:
                continue
            if not settings.allow_cross_namespace:
                message = f"Function {function.key} refers to {key} in another namespace"
                raise Blocked(
                    403, Cause.CROSS_NAMESPACE, f"{message}, which --allow-cross-namespace would allow"
                )
            if "" not in watched and key.namespace not in watched:
                raise NotOurs(function.key, f"it refers to {key} in a namespace that is not watched")

    def _package(self, function: Function) -> Package:
        package = self.packages.get(function.package)
        if package is None:
            raise Missing("Package", function.package)
        name = f"Package {package.key}"
        if package.error:
            raise Blocked(422, Cause.INVALID_PACKAGE, f"{name} is invalid: {package.error}")
        if package.build == "failed":
            raise Blocked(422, Cause.FAILED_BUILD, f"the build of {name} failed")
        unbuilt = package.has_source and not package.archive and not package.build
        if unbuilt or package.build in ("pending", "running"):
            raise Blocked(503, Cause.BUILDING, f"{name} is still being built", retry_after=2)
        if not package.archive:
            raise Blocked(422, Cause.INVALID_PACKAGE, f"{name} has no deployment archive")
        if package.oci and self.settings.fetcher == "builtin":
            raise NotOurs(function.key, f"{name} is an OCI image, which the built-in fetcher cannot pull")
        return package


def _digest(kind: str, sources: Mapping[tuple[str, str], ContentDigest], key: Key) -> str:
    if key not in sources:
        raise Missing(kind, key)
    return sources[key].digest
