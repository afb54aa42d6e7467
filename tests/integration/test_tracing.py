"""A caller's trace goes on through a cold start into the real fetcher, and reaches an OTLP receiver."""

import concurrent.futures
import contextlib
import json
import secrets

import grpc
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc

from hack.process import free_port
from hack.waiting import eventually
from shared import serving

COLD_START = ["GetFuncSvc", "waitForPod", "foundPod", "specializedPod", "getFuncSvcComplete"]
GET = "/v2/getServiceForFunction"


class Receiver:
    """Speaks OTLP by the protocol's own generated code."""

    def __init__(self):
        self.port = free_port()
        self._exports = []

    def Export(self, request, context=None):
        self._exports.append(request)
        return otlp.ExportTraceServiceResponse()

    def trace(self, trace_id):
        """Its spans, by service and name."""
        return {
            (values(group.resource)["service.name"], span.name): span
            for export in list(self._exports)
            for group in export.resource_spans
            for scope in group.scope_spans
            for span in scope.spans
            if span.trace_id.hex() == trace_id
        }

    @contextlib.asynccontextmanager
    async def over_grpc(self):
        with concurrent.futures.ThreadPoolExecutor(1) as threads:
            server = grpc.server(threads)
            otlp_grpc.add_TraceServiceServicer_to_server(self, server)
            server.add_insecure_port(f"127.0.0.1:{self.port}")
            server.start()
            try:
                yield
            finally:
                server.stop(None).wait()

    def over_http(self):
        async def export(request):
            reply = self.Export(otlp.ExportTraceServiceRequest.FromString(await request.read()))
            return web.Response(body=reply.SerializeToString(), content_type="application/x-protobuf")

        app = web.Application()
        app.router.add_post("/v1/traces", export)
        return serving.listen(app, "127.0.0.1", self.port)


def values(thing):
    return {item.key: item.value.string_value for item in thing.attributes}


async def traced_get(controller, fn, sampled="01"):
    trace, parent = secrets.token_hex(16), secrets.token_hex(8)
    reply = await controller.post(GET, fn, headers={"traceparent": f"00-{trace}-{parent}-{sampled}"})
    return trace, parent, reply


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
async def test_one_trace_leads_from_the_caller_into_the_fetcher(space, protocol):
    receiver = Receiver()
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{receiver.port}",
        "OTEL_BSP_SCHEDULE_DELAY": "50",
    }
    if protocol != "grpc":  # the default, as in Fission
        variables["OTEL_EXPORTER_OTLP_PROTOCOL"] = protocol
    async with receiver.over_grpc() if protocol == "grpc" else receiver.over_http():
        controller = await space.controller(env=variables)
        await space.environment(real=True, poolsize=1)
        fn = await space.function(requestsPerPod=3)
        trace, caller, reply = await traced_get(controller, fn)
        assert reply.status == 200
        await eventually(lambda: len(receiver.trace(trace)) >= 5)
        unsampled, *_ = await traced_get(controller, fn, sampled="00")
        warm, *_ = await traced_get(controller, fn)
        (lent,) = (await eventually(lambda: receiver.trace(warm))).values()

    spans = receiver.trace(trace)
    names = {span.span_id.hex(): name for (_, name), span in spans.items()} | {caller: "the caller"}
    assert {key: names[span.parent_span_id.hex()] for key, span in spans.items()} == {
        ("warmpool-controller", GET): "the caller",
        ("warmpool-controller", "coldstart/specialize"): GET,
        ("warmpool-fetcher", "fetcher/specialize"): "coldstart/specialize",
        ("warmpool-fetcher", "fetch"): "fetcher/specialize",
        ("warmpool-fetcher", "load"): "fetcher/specialize",
    }
    events = sorted((e for span in spans.values() for e in span.events), key=lambda e: e.time_unix_nano)
    assert [event.name for event in events] == COLD_START
    pod = space.node.pod(reply.text)
    assert {key: value for event in events for key, value in values(event).items()} == {
        "function-name": "hello",
        "function-namespace": space.name,
        "environment-name": "python",
        "environment-namespace": space.name,
        "pod-name": pod.name,
        "pod-namespace": space.name,
        "pod-ip": pod.ip,
        "address": reply.text,
    }
    assert [event.name for event in lent.events] == ["GetFuncSvcFromCache"]
    assert not receiver.trace(unsampled)

    assert [line["trace_id"] for line in controller.logged("cold start")] == [trace]
    assert "trace_id" not in controller.logged("leading")[0]
    (loaded,) = (line for line in pod.logs.splitlines() if "loaded a function" in line)
    assert json.loads(loaded[loaded.index("{") :])["trace_id"] == trace


async def test_nothing_of_opentelemetry_is_imported_when_it_is_off(space):
    controller = await space.controller(
        env={"PYTHONPROFILEIMPORTTIME": "1", "OTEL_PROPAGATORS": "tracecontext"}
    )
    await space.environment(poolsize=1)
    fn = await space.function()
    *_, reply = await traced_get(controller, fn)
    assert reply.status == 200 and "traceparent" not in space.node.loads(fn)[0].headers

    imported = {line.split()[-1] for line in controller.logs.splitlines() if line.startswith("import time:")}
    assert "shared.tracing" in imported
    assert not {name.partition(".")[0] for name in imported} & {"opentelemetry", "grpc"}
