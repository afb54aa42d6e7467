"""Works out what a Function needs, so that a hopeless call is refused before it costs a pod."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from controller.causes import Cause
from controller.problem import Blocked, Problem
from controller.records import ContentDigest, Environment, Function, Key, Package
from controller.settings import Settings
from shared import labels


class Missing(Blocked):
    def __init__(self, kind: str, key: Key) -> None:
        super().__init__(Problem(Cause(f"missing-{kind.lower()}"), f"{kind} {key} does not exist"))
        self.kind = kind
        self.key = key


class NotOurs(Blocked):
    """Fission's own executor may be able to serve it."""

    def __init__(self, key: Key, why: str) -> None:
        super().__init__(Problem(Cause.NOT_SERVED, f"warmpool does not serve Function {key}: {why}"))


@dataclass(frozen=True, slots=True)
class ResolvedFunction:
    function: Function
    package: Package
    code: str  # the Package's digest, or the reference to it if the Function does not follow its contents

    secrets: list[str]  # their digests, in the order of the spec
    config_maps: list[str]

    revision: str
    """A digest of all that a pod is loaded from. It is stored on pods, so its inputs must not change."""

    # The revision that it would have without disable-package-auto-follow. Pods that were loaded before
    # that annotation was set are recorded with this one, and need no reload.
    revision_if_following: str

    state_url: str  # that its runtime must be told, if it is stateful


@dataclass(frozen=True)
class Catalog:
    """The stored objects, as far as they are known."""

    settings: Settings
    environments: Mapping[tuple[str, str], Environment]
    packages: Mapping[tuple[str, str], Package]
    secrets: Mapping[tuple[str, str], ContentDigest]
    config_maps: Mapping[tuple[str, str], ContentDigest]
    serves: Callable[[str], bool] = lambda namespace: True
    signing_key_id: Callable[[], str] = lambda: ""
    literal: Callable[[Package], str] = lambda package: ""  # if it is still in memory

    def check_ours(self, function: Function) -> None:
        settings, key = self.settings, function.key
        if function.executor != labels.POOLMGR:
            raise NotOurs(key, f"its executor type is {function.executor}")
        if not self.serves(key.namespace):
            raise NotOurs(key, "its namespace is no FissionTenant")
        if function.serve is False:
            raise NotOurs(key, f"its annotation {labels.SERVE} is false")
        if not (function.serve or settings.serve == "all" or key.namespace in settings.serve_namespaces):
            raise NotOurs(key, f"neither its namespace nor an annotation {labels.SERVE} selects it")
        if function.unsupported:
            raise NotOurs(key, f"it sets {' and '.join(function.unsupported)}, which warmpool cannot apply")
        if function.keyspace and settings.fetcher != "builtin":
            raise NotOurs(key, "it sets spec.state, for which only the built-in fetcher can be given a token")
        if function.sticky and settings.forward_url and not settings.makes_services:
            raise NotOurs(key, "it sets spec.state.sticky, which needs functionServices")
        if function.deleting:
            raise Missing("Function", key)

    def resolve(self, function: Function, package: Package | None = None) -> ResolvedFunction:
        """`package` is an earlier state of its Package, in place of the stored one."""
        self.check_ours(function)
        if function.error:
            raise Blocked(
                Problem(Cause.INVALID_FUNCTION, f"Function {function.key} is invalid: {function.error}")
            )
        self._check_references(function)
        self._check_environment(function)
        package = self._earlier(package) if package else self._package(function)
        secrets = [_digest("Secret", self.secrets, mount.key) for mount in function.secrets]
        config_maps = [_digest("ConfigMap", self.config_maps, mount.key) for mount in function.config_maps]
        files: list[object] = [sorted(set(secrets)), sorted(set(config_maps)), *_placement(function)]
        if function.keyspace:
            files += [function.keyspace, self.signing_key_id(), self.settings.state_url]

        def revision_of(code: str) -> str:
            return labels.digest([str(function.environment), code, function.entrypoint, *files])

        code = (
            package.digest if function.follows_package else f"{function.package}@{function.package_version}"
        )
        following = revision_of(package.digest)
        revision = following if function.follows_package else revision_of(code)
        state_url = self.settings.state_url if function.keyspace else ""
        return ResolvedFunction(function, package, code, secrets, config_maps, revision, following, state_url)

    def _check_environment(self, function: Function) -> None:
        if (environment := self.environments.get(function.environment)) is None:
            raise Missing("Environment", function.environment)
        if environment.shared and function.version:
            raise NotOurs(function.key, "the one pod of an `infinite` Environment cannot keep versions apart")
        if environment.shared and (function.keyspace or _placement(function)):
            field = "spec.state" if function.keyspace else "a mountPath"
            message = f"Function {function.key} sets {field}, which an `infinite` Environment does not allow"
            raise Blocked(Problem(Cause.INVALID_FUNCTION, message))

    def _check_references(self, function: Function) -> None:
        settings, watched = self.settings, self.settings.watched
        for key, _ in function.secrets:
            if key.name in settings.private_secrets:
                raise NotOurs(function.key, f"it asks for Secret {key}, which holds the platform's keys")
        for key in function.sources:
            if key.namespace == function.key.namespace:
                continue
            if not settings.allow_cross_namespace:
                message = f"Function {function.key} refers to {key} in another namespace"
                raise Blocked(
                    Problem(Cause.CROSS_NAMESPACE, f"{message}, which --allow-cross-namespace would allow")
                )
            if not (self.serves(key.namespace) and ("" in watched or key.namespace in watched)):
                raise NotOurs(function.key, f"it refers to {key} in a namespace that is not watched")

    def _earlier(self, package: Package) -> Package:
        """With its literal, which the cache is about to drop if the stored Package has another."""
        stored = self.packages.get(package.key)
        if not package.lacks_literal or (stored and stored.digest == package.digest):
            return package
        if not (literal := self.literal(package)):
            raise Missing("Package", package.key)
        return package.with_literal(literal)

    def _package(self, function: Function) -> Package:
        package = self.packages.get(function.package)
        if package is None:
            raise Missing("Package", function.package)
        name = f"Package {package.key}"
        if package.error:
            raise Blocked(Problem(Cause.INVALID_PACKAGE, f"{name} is invalid: {package.error}"))
        if package.build == "failed":
            raise Blocked(Problem(Cause.FAILED_BUILD, f"the build of {name} failed"))
        unbuilt = package.has_source and not package.archive and not package.build
        if unbuilt or package.build in ("pending", "running"):
            raise Blocked(Problem(Cause.BUILDING, f"{name} is still being built"))
        if not package.archive:
            raise Blocked(Problem(Cause.INVALID_PACKAGE, f"{name} has no deployment archive"))
        return package


def _placement(function: Function) -> list[str]:
    """Where its Secrets and ConfigMaps go. Empty unless one has a mountPath."""
    kinds = {"secrets": function.secrets, "configs": function.config_maps}
    if not any(mount.path for mounts in kinds.values() for mount in mounts):
        return []
    return sorted({f"{key} {root}/{path}" for root, mounts in kinds.items() for key, path in mounts})


def _digest(kind: str, sources: Mapping[tuple[str, str], ContentDigest], key: Key) -> str:
    if key not in sources:
        raise Missing(kind, key)
    return sources[key].digest
