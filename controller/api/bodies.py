"""What is read from a router's requests. The rest of each body is ignored."""

from controller.leader.allocator import Call
from controller.records import Key
from controller.records.fission import reference
from shared import labels
from shared.wire import Fields

VERSION_LABEL = "fission.io/function-version"


def call(function: Fields) -> Call:
    metadata = function.child("metadata")
    return Call(reference(metadata, "default"), metadata.get("uid", ""), metadata.get("generation", 0))


def foreign(function: Fields) -> str:
    """Why the Function in a body cannot be ours, if it cannot."""
    strategy = function.child("spec").child("InvokeStrategy").child("ExecutionStrategy")
    if (executor := strategy.get("ExecutorType", "") or labels.POOLMGR) != labels.POOLMGR:
        return f"its executor type is {executor[:40]}"
    return (
        "it is a published version" if VERSION_LABEL in function.child("metadata").child("labels").raw else ""
    )


def lease(record: Fields) -> tuple[Call, str] | None:
    """The function and address in a tap or an untap. None for another executor type."""
    metadata = record.child("FnMetadata")
    key = Key(metadata.get("namespace", "") or "default", metadata.get("name", ""))
    address = record.get("ServiceURL", "").removeprefix("http://").removesuffix("/")
    ours = record.get("FnExecutorType", "") in ("", labels.POOLMGR)
    return (Call(key, metadata.get("uid", "")), address) if ours else None
