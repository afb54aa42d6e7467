"""What is read from a router's requests. The rest of each body is ignored."""

from controller.leader.function.allocator import Call
from controller.records import Key
from controller.records.fission import reference
from shared import labels, wire
from shared.wire import Fields, Malformed

MAX_TAPS = 20_000  # more than a body holds of those that a router writes


def call(function: Fields) -> Call:
    metadata = function.child("metadata")
    key, uid = reference(metadata, "default"), metadata.get("uid", "")
    if version := _version(metadata):
        reference(Fields({"name": version}, f"{metadata.path}.labels[{labels.FUNCTION_VERSION}]"), "default")
    return Call(key, uid, metadata.get("generation", 0), version=version)


def _version(metadata: Fields) -> str:
    return metadata.child("labels").get(labels.FUNCTION_VERSION, "")


def foreign(function: Fields) -> str:
    """Why the Function in a body cannot be ours, if it cannot."""
    strategy = function.child("spec").child("InvokeStrategy").child("ExecutionStrategy")
    if (executor := strategy.get("ExecutorType", "") or labels.POOLMGR) != labels.POOLMGR:
        return f"its executor type is {executor[:40]}"
    return ""


def taps(body: bytes) -> list[Fields]:
    if isinstance(records := wire.request(body), list) and len(records) > MAX_TAPS:
        raise Malformed(f"the body holds more than the limit of {MAX_TAPS} taps")
    return wire.array(records)


def lease(record: Fields) -> tuple[Call, str] | None:
    """The function and address in a tap or an untap. None for another executor type."""
    metadata = record.child("FnMetadata")
    key = Key(metadata.get("namespace", "") or "default", metadata.get("name", ""))
    address = record.get("ServiceURL", "").removeprefix("http://").removesuffix("/")
    ours = record.get("FnExecutorType", "") in ("", labels.POOLMGR)
    return (Call(key, metadata.get("uid", ""), version=_version(metadata)), address) if ours else None
