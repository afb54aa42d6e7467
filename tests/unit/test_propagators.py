"""OpenTelemetry reads its propagators once in a process, so each case has its own."""

import json
import re
import subprocess
import sys

import pytest

TRACE, SPAN = "5759e988bd862e3fe1be46a994272793", "53995c3f42cd8ad8"

PROGRAM = """
import json, os, sys
from shared import tracing
tracing.configure("test")
for headers in json.loads(sys.argv[1]):
    with tracing.span("call", headers):
        print(json.dumps(tracing.headers()), flush=True)
os._exit(0)  # before any span is exported
"""


def run(propagators, *calls):
    env = {"OTEL_PROPAGATORS": propagators, "OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}
    env |= {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}
    return subprocess.run(
        [sys.executable, "-c", PROGRAM, json.dumps(calls)], env=env, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("name", "headers"),
    [
        ("b3", {"b3": f"{TRACE}-{SPAN}-1"}),
        ("b3multi", {"x-b3-traceid": TRACE, "x-b3-spanid": SPAN, "x-b3-sampled": "1"}),
        ("jaeger", {"uber-trace-id": f"{TRACE}:{SPAN}:0:1"}),
        ("xray", {"X-Amzn-Trace-Id": f"Root=1-{TRACE[:8]}-{TRACE[8:]};Parent={SPAN};Sampled=1"}),
        ("ottrace", {"ot-tracer-traceid": TRACE, "ot-tracer-spanid": SPAN, "ot-tracer-sampled": "true"}),
    ],
)
def test_each_of_fissions_propagators_carries_a_trace_and_survives_nonsense(name, headers):
    result = run(f"tracecontext,{name}", headers, dict.fromkeys(headers, "x:y-z;=:="))
    assert result.returncode == 0, result.stderr
    continued, begun_anew = map(json.loads, result.stdout.splitlines())
    assert continued.keys() >= headers.keys()
    assert TRACE in continued["traceparent"] and TRACE not in begun_anew["traceparent"]


def test_baggage_is_passed_on_unless_a_server_might_refuse_it():
    cases = ["user=bob", "user=" + "x" * 600, "a%0Ab=c", "user=%0D%0A%FF"]
    result = run("tracecontext,baggage,jaeger,ottrace", *({"baggage": case} for case in cases), {})
    plain, *others = map(json.loads, result.stdout.splitlines())
    assert plain["baggage"] == "user=bob" and plain["uberctx-user"] == "bob"
    assert len(others) == len(cases)
    for headers in others:
        assert "traceparent" in headers and not [name for name in headers if re.search("baggage|ctx", name)]


def test_an_unknown_propagator_is_named_at_the_start():
    result = run("tracecontext,b4")
    assert result.returncode == 1 and "OTEL_PROPAGATORS: Propagator b4 not found" in result.stderr
