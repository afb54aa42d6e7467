"""OpenTelemetry by its standard variables. Without an endpoint, none of it is even imported."""

import contextlib
import importlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from shared import logs
from shared.errors import UserError

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Tracer

log = logs.Log(__name__)

_tracer: "Tracer | None" = None
_NOTHING = contextlib.nullcontext()

# A caller's baggage becomes names and values of our own headers, which must not make a server refuse a load.
MAX_BAGGAGE = 512  # characters
_BAGGAGE_NAME, _BAGGAGE_VALUE = re.compile(r"[\w.-]+", re.ASCII), re.compile(r"[ -~]*")


def _variable(name: str) -> str:
    general = os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or general


def inheritable() -> dict[str, str]:
    """Our variables that may stand in a pod's spec: not our name, our credentials, or paths of our files."""
    private = ("_SERVICE_NAME", "_HEADERS", "_CERTIFICATE", "_CLIENT_KEY")
    return {k: v for k, v in os.environ.items() if k.startswith("OTEL_") and not k.endswith(private)}


def configure(service: str) -> None:
    global _tracer
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if disabled or os.environ.get("OTEL_TRACES_EXPORTER") == "none" or not _variable("ENDPOINT"):
        return
    try:
        importlib.import_module("opentelemetry.propagate")  # which loads the propagators
    except ValueError as error:
        raise UserError(f"OTEL_PROPAGATORS: {error}") from None
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    if (protocol := _variable("PROTOCOL") or "grpc") not in ("grpc", "http/protobuf"):
        raise UserError(f"OTEL_EXPORTER_OTLP_PROTOCOL: {protocol!r} is not grpc or http/protobuf")
    transport = protocol.removesuffix("/protobuf")
    exporters = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{transport}.trace_exporter")
    name = os.environ.get("OTEL_SERVICE_NAME") or service
    provider = TracerProvider(resource=Resource.create({"service.name": name}))  # flushes at exit
    provider.add_span_processor(BatchSpanProcessor(exporters.OTLPSpanExporter()))
    _tracer = provider.get_tracer("warmpool")


def span(name: str, parent: Mapping[str, str] | None = None) -> AbstractContextManager[None]:
    """A span under the current one, or under the one that the headers `parent` name."""
    return _NOTHING if _tracer is None else _span(_tracer, name, parent)


@contextlib.contextmanager
def _span(tracer: "Tracer", name: str, parent: Mapping[str, str] | None) -> Iterator[None]:
    from opentelemetry import context

    with contextlib.ExitStack() as stack:
        if parent is not None:
            stack.callback(context.detach, context.attach(_context_of(parent)))
        current = stack.enter_context(tracer.start_as_current_span(name))
        stack.callback(logs.trace_id.reset, logs.trace_id.set(f"{current.get_span_context().trace_id:032x}"))
        yield


def _context_of(headers: Mapping[str, str]) -> "Context":
    from opentelemetry import baggage, propagate
    from opentelemetry.context import Context

    try:
        found = propagate.extract(headers, Context())
    except Exception as error:  # some propagators raise on a malformed header, which must not fail its call
        log.debug("ignored a call's trace headers", error=type(error).__name__)
        return Context()
    if _is_plain({name: str(value) for name, value in baggage.get_all(found).items()}):
        return found
    log.debug("ignored a call's baggage, which is too long or not plain text")
    return baggage.clear(found)


def _is_plain(baggage: Mapping[str, str]) -> bool:
    return len(str(baggage)) <= MAX_BAGGAGE and all(
        _BAGGAGE_NAME.fullmatch(name) and _BAGGAGE_VALUE.fullmatch(value) for name, value in baggage.items()
    )


def event(name: str, attributes: Mapping[str, str] | None = None) -> None:
    if _tracer is not None:
        from opentelemetry import trace

        trace.get_current_span().add_event(name, attributes)


def headers() -> dict[str, str]:
    """What carries the current span to the next service."""
    carrier: dict[str, str] = {}
    if _tracer is not None:
        from opentelemetry import propagate

        propagate.inject(carrier)
    return carrier
