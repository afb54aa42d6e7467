import contextlib
import datetime
import http.client
import json
import ssl
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from hack.process import free_port
from tests.unit.webhook.pods import applied, pool_pod, review
from tests.unit.webhook.process import command, pair, until, webhook


def call(port, path, body=None, *, trust=None, headers=None):
    if trust:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(cadata=trust.decode())
        connection = http.client.HTTPSConnection("127.0.0.1", port, context=tls, timeout=60)
    else:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    with contextlib.closing(connection):
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()


def metrics(port, trust=None):
    families = text_string_to_metric_families(call(port, "/metrics", trust=trust)[1])
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_it_admits_refuses_and_counts(tmp_path):
    (tmp_path / "patch").write_text("hostname: patched\n")
    plain = free_port()
    with webhook(tmp_path, f"--pod-spec-patch={tmp_path}/patch", f"--metrics-port={plain}") as port:
        trust = (tmp_path / "tls.crt").read_bytes()
        assert call(port, "/healthz", trust=trust)[0] == call(port, "/readyz", trust=trust)[0] == 200
        _, text = call(port, "/mutate?timeout=10s", json.dumps(review(pool_pod())), trust=trust)
        assert applied(pool_pod(), json.loads(text)["response"])["spec"]["hostname"] == "patched"
        call(port, "/mutate", json.dumps(review(pool_pod({"hostPID": True}))), trust=trust)
        for body, cause in [
            ("{", "not valid JSON"),
            ("{}", "request.uid"),
            ('{"request": 1}', "request must"),
        ]:
            status, text = call(port, "/mutate", body, trust=trust)
            assert (status, cause in text) == (400, True)
        assert call(port, "/mutate", "", trust=trust, headers={"Content-Length": str(8 << 20)})[0] == 413

        assert call(plain, "/mutate", "{}")[0] == 404
        for found in (metrics(plain), metrics(port, trust)):
            counts = [
                found["warmpool_admissions_total", result] for result in ("patched", "denied", "invalid")
            ]
            assert counts == [1, 1, 4]
            assert found["warmpool_admission_duration_seconds_count",] == 6


def test_a_renewed_certificate_is_served_and_a_half_written_one_is_not(tmp_path):
    def expiry(trust):
        with contextlib.suppress(ssl.SSLCertVerificationError):
            seconds = metrics(port, trust)["warmpool_webhook_certificate_expiry_timestamp_seconds",]
            return datetime.datetime.fromtimestamp(seconds, datetime.UTC).year

    with webhook(tmp_path) as port:
        old, (new, key) = (tmp_path / "tls.crt").read_bytes(), pair(2095)
        for content, cause in [(new[:200], "not a PEM certificate"), (new, "not the unencrypted PEM key")]:
            (tmp_path / "tls.crt").write_bytes(content)
            until(lambda cause=cause: cause in (tmp_path / "log").read_text())
            assert expiry(old) == 2090
        (tmp_path / "tls.key").write_bytes(key)
        assert until(lambda: expiry(new)) == 2095


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--pod-spec-patch={}/patch", "did you mean tolerations?"),
        ("--pod-spec-patch={}/absent", "No such file"),
        ("--tls-cert={}/patch", "not a PEM certificate"),
        ("--tls-key={}/absent", "No such file"),
        ("--tls-key=", "required"),
    ],
)
def test_a_bad_patch_or_certificate_stops_the_start_with_one_line(tmp_path, flag, cause):
    (tmp_path / "patch").write_text("tolerasions: []\n")
    argv = command(tmp_path, free_port(), flag.format(tmp_path))
    done = subprocess.run(argv, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    [line] = done.stderr.splitlines()
    assert cause in line
