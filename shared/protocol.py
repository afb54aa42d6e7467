"""What the controller and the fetcher say to each other: the orders, their routes and their replies.

An order is a signed POST to its `ROUTE`. Its answer is 200, with a reply if it has one, or else a status
and a line of text. `read` raises Malformed, and every name that it gives is safe to use in a path.

To add an order, write its class here, add it to `Order`, and give it a case in `fetcher/loader.py`.
Pods outlive an upgrade, so readers ignore keys that they do not know, and no key may change its meaning.
"""

import posixpath
import re
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self, get_args

import orjson

from shared import names
from shared.wire import Fields, Json, Malformed, decode

VERSION = 1  # raise it when the controller must know whether a fetcher understands something new
DEPLOYMENT = 1  # the only fetchType that a pool manager sends
MAX_MOUNT_PATH = 1024
CANNOT_PULL = "cannot pull"  # begins the answer to a load whose image cannot be had

_FILENAME = re.compile(r"[-\w][-.\w]{0,199}", re.ASCII)


class Addressee(NamedTuple):
    """A fetcher obeys only if this is its pod, and no later leader has fenced it."""

    pod_uid: str
    epoch: int  # of the leader that gives the order

    def write(self) -> Json:
        return {"podUID": self.pod_uid, "epoch": self.epoch}

    @classmethod
    def read(cls, fields: Fields) -> Self:
        return cls(fields.get("podUID", ""), _amount(fields, "epoch"))


class Reference(NamedTuple):
    namespace: str  # empty for the pod's own
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    def within(self, namespace: str) -> Self:
        return self._replace(namespace=self.namespace or namespace)

    @classmethod
    def read(cls, fields: Fields) -> Self:
        reference = cls(fields.get("namespace", ""), fields.get("name", ""))
        for key, value in reference.within("default")._asdict().items():
            if not names.OBJECT.fullmatch(value):
                raise Malformed(f"{fields.path}.{key} is not a Kubernetes name: {value[:80]!r}")
        return reference


class Mount(NamedTuple):
    """A Secret or a ConfigMap."""

    source: Reference
    path: str = ""  # under /secrets or /configs, in place of namespace/name

    def write(self) -> Json:
        return self.source._asdict() | ({"mountPath": self.path} if self.path else {})

    @classmethod
    def read(cls, fields: Fields) -> Self:
        if not (written := fields.get("mountPath", "")):
            return cls(Reference.read(fields))
        path = posixpath.normpath(written)
        parts = path.encode().split(b"/")
        if parts[0] in (b"", b".", b"..") or "\\" in written:
            raise Malformed(
                f"{fields.path}.mountPath must be a relative path to a subfolder, "
                f"with no backslash: {written[:80]!r}"
            )
        if "\0" in path or len(path.encode()) > MAX_MOUNT_PATH or max(map(len, parts)) > 255:
            raise Malformed(f"{fields.path}.mountPath is too long or no name for a folder: {written[:80]!r}")
        return cls(Reference.read(fields), path)


@dataclass(frozen=True)
class StateToken:
    namespace: str
    keyspace: str
    token: str = field(repr=False)

    @classmethod
    def read(cls, fields: Fields) -> Self:
        if not all(parts := [fields.get(key, "") for key in ("namespace", "keyspace", "token")]):
            raise Malformed(f"{fields.path} needs a namespace, a keyspace and a token")
        return cls(*parts)


def runtime_request(function: Reference, uid: str, generation: int, entrypoint: str, version: int) -> Json:
    """For `Load.runtime`. `version` is the Environment's."""
    metadata = {**function._asdict(), "uid": uid, "generation": generation}
    return {"functionName": entrypoint, "url": "", "FunctionMetadata": metadata, "envVersion": version}


@dataclass(frozen=True, kw_only=True)
class Load:
    """Fetch a function, and have the runtime load it. It is Fission's request, with one more key."""

    ROUTE: ClassVar = "/specialize"

    package: Reference
    package_version: str = ""
    filename: str
    keep_archive: bool = False
    secrets: tuple[Mount, ...] = ()
    config_maps: tuple[Mount, ...] = ()
    runtime: Json  # passed on to the runtime as it is, with the code's path

    to: Addressee | None  # None to or from Fission's programs, and then what follows is left out too
    archive: Json = field(default_factory=dict, repr=False)  # `spec.deployment`; else the Package is read
    timeout: int = 0  # seconds; 0 for the fetcher's own limit
    state_token: StateToken | None = None

    @property
    def environment_version(self) -> int:
        return Fields(self.runtime, "LoadReq").get("envVersion", 0)

    @property
    def function(self) -> str:
        """What a runtime with several functions knows it by."""
        return Fields(self.runtime, "LoadReq").child("FunctionMetadata").get("uid", "") or self.filename

    def write(self) -> bytes:
        fetch = {
            "fetchType": DEPLOYMENT,
            "package": {**self.package._asdict(), "resourceVersion": self.package_version},
            "url": "",
            "storagesvcurl": "",
            "filename": self.filename,
            "secretList": [mount.write() for mount in self.secrets] or None,
            "configMapList": [mount.write() for mount in self.config_maps] or None,
            "keeparchive": self.keep_archive,
        }
        body = {"FetchReq": fetch, "LoadReq": {"filepath": f"/userfunc/{self.filename}", **self.runtime}}
        if self.to:
            ours = self.to.write() | {"archive": self.archive, "timeoutSeconds": self.timeout}
            body["Warmpool"] = ours | ({"stateToken": self.state_token} if self.state_token else {})
        return orjson.dumps(body)

    @classmethod
    def read(cls, body: bytes) -> Self:
        fetch, load, ours = map(Fields(decode(body)).child, ("FetchReq", "LoadReq", "Warmpool"))
        if not _FILENAME.fullmatch(filename := fetch.get("filename", "")):
            raise Malformed(f"FetchReq.filename is not a plain file name: {filename[:80]!r}")
        if fetch.get("fetchType", 0) != DEPLOYMENT:
            raise Malformed(f"FetchReq.fetchType must be {DEPLOYMENT}, a Package's deployment archive")
        _amount(load, "envVersion")  # checked now, while the pod is still unused
        return cls(
            package=Reference.read(fetch.child("package")),
            package_version=fetch.child("package").get("resourceVersion", ""),
            filename=filename,
            keep_archive=fetch.get("keeparchive", False),
            secrets=tuple(map(Mount.read, fetch.children("secretList"))),
            config_maps=tuple(map(Mount.read, fetch.children("configMapList"))),
            runtime={key: value for key, value in load.raw.items() if key.lower() != "filepath"},
            to=Addressee.read(ours) if ours.raw else None,
            archive=ours.child("archive").raw,
            timeout=_amount(ours, "timeoutSeconds"),
            state_token=StateToken.read(token) if (token := ours.child("stateToken")).raw else None,
        )


class Bytecode(NamedTuple):
    """Of the Python dependencies in a package."""

    modules: int = 0
    usable: int = 0
    python: str = ""  # that it was compiled for, such as cpython-313
    runtime: str = ""  # the runtime's, if it is seen to be another


class Fetched(NamedTuple):
    """The reply to a `Load` of our own."""

    content: str = ""  # the digest of what was downloaded, if the archive does not itself name one
    bytecode: Bytecode = Bytecode()

    def write(self) -> bytes:
        more = {"bytecode": self.bytecode._asdict()} if self.bytecode.modules else {}
        return orjson.dumps({"content": self.content} | more)

    @classmethod
    def read(cls, body: bytes) -> Self:
        fields = Fields(decode(body or b"{}"))
        found = fields.child("bytecode")
        counts = _amount(found, "modules"), _amount(found, "usable")
        bytecode = Bytecode(*counts, found.get("python", "")[:40], found.get("runtime", "")[:40])
        return cls(fields.get("content", "")[:100], bytecode)


@dataclass(frozen=True)
class Stage:
    """Unpack an archive out of the runtime's sight, ahead of any call. The pod stays unused."""

    ROUTE: ClassVar = "/stage"

    to: Addressee
    archive: Json = field(repr=False)  # a Package's `spec.deployment`
    keep_archive: bool
    budget: int  # bytes on disk

    def write(self) -> bytes:
        rest = {"archive": self.archive, "keepArchive": self.keep_archive, "budgetBytes": self.budget}
        return orjson.dumps(self.to.write() | rest)

    @classmethod
    def read(cls, body: bytes) -> Self:
        fields = Fields(decode(body))
        archive, keep = fields.child("archive").raw, fields.get("keepArchive", False)
        return cls(Addressee.read(fields), archive, keep, _amount(fields, "budgetBytes"))


@dataclass(frozen=True)
class Prune:
    """Remove the code of a shared pod's other loads. The reply is `Pruned`."""

    ROUTE: ClassVar = "/prune"

    to: Addressee
    keep: frozenset[str]  # filenames

    def write(self) -> bytes:
        return orjson.dumps(self.to.write() | {"keep": sorted(self.keep)})

    @classmethod
    def read(cls, body: bytes) -> Self:
        fields = Fields(decode(body))
        keep = fields.raw.get("keep")  # required: to leave it out must not remove everything
        if not isinstance(keep, list) or not all(isinstance(name, str) for name in keep):
            raise Malformed("keep must be an array of file names")
        return cls(Addressee.read(fields), frozenset(keep))


class Pruned(NamedTuple):
    spared: int  # loads that were too recent to be removed

    def write(self) -> bytes:
        return orjson.dumps({"spared": self.spared})

    @classmethod
    def read(cls, body: bytes) -> Self:
        return cls(_amount(Fields(decode(body)), "spared"))


@dataclass(frozen=True)
class Fence:
    """Refuse every earlier epoch from now on. The reply is `Fenced`."""

    ROUTE: ClassVar = "/fence"

    to: Addressee

    def write(self) -> bytes:
        return orjson.dumps(self.to.write())

    @classmethod
    def read(cls, body: bytes) -> Self:
        return cls(Addressee.read(Fields(decode(body))))


class Fenced(NamedTuple):
    used: bool  # the pod has a function, or a load under way
    version: int = VERSION  # the fetcher's. The first goes unsaid

    def write(self) -> bytes:
        return orjson.dumps({"used": self.used} | ({"version": self.version} if self.version > 1 else {}))

    @classmethod
    def read(cls, body: bytes) -> Self:
        fields = Fields(decode(body))
        return cls(fields.get("used", True), fields.get("version", 1))  # unused only if it says so


@dataclass(frozen=True)
class Inspect:
    """Say whether the runtime is stuck. Any leader may ask. The reply is `Inspected`."""

    ROUTE: ClassVar = "/inspect"

    to: Addressee

    def write(self) -> bytes:
        return orjson.dumps(self.to.write())

    @classmethod
    def read(cls, body: bytes) -> Self:
        return cls(Addressee.read(Fields(decode(body))))


class Inspected(NamedTuple):
    """The age in milliseconds of the oldest unanswered request, or 0 for none."""

    abandoned: int  # whose caller has left
    awaited: int = 0  # whose caller still waits
    calls: int | None = None  # how many of either kind there are, if the kernel says

    def write(self) -> bytes:
        ages = {"abandonedMilliseconds": self.abandoned, "awaitedMilliseconds": self.awaited}
        return orjson.dumps(ages if self.calls is None else ages | {"calls": self.calls})

    @classmethod
    def read(cls, body: bytes) -> Self:
        fields = Fields(decode(body))
        calls = _amount(fields, "calls") if "calls" in fields.raw else None
        return cls(_amount(fields, "abandonedMilliseconds"), _amount(fields, "awaitedMilliseconds"), calls)


Order = Load | Stage | Prune | Fence | Inspect
Reply = Fetched | Pruned | Fenced | Inspected
ORDERS: dict[str, type[Order]] = {kind.ROUTE: kind for kind in get_args(Order)}


def _amount(fields: Fields, key: str) -> int:
    if (amount := fields.get(key, 0)) < 0:
        raise Malformed(f"{fields.path}.{key} must not be negative".lstrip("."))
    return amount
