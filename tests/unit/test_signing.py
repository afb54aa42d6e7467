import pytest

from shared import signing

MASTER, NOW = b"test-secret-must-be-32-bytes-min", 1715000000


@pytest.mark.parametrize(
    ("scope", "uri", "body", "signature"),
    [
        (
            ["executor"],
            "/v2/tapServices",
            b"[]",
            "5732a66b9bd3ea23284d60b176aee1fa241768ec33c1496c91d0b8632c003e70",
        ),
        (
            ["fetcher", "team-a"],
            "/specialize",
            b"{}",
            "f7794f10c551828d075445ad03b8db9b426847b1d386a041aca27ecef31941dc",
        ),
    ],
)
def test_known_signatures(scope, uri, body, signature):
    assert (
        signing.sign(signing.derive(MASTER, *scope), "POST", uri, body, NOW)[signing.SIGNATURE] == signature
    )


def test_a_signature_holds_for_a_minute_either_way_and_for_that_request_only():
    headers = signing.sign(b"key", "POST", "/a", b"body", NOW)

    def accepted(uri="/a", body=b"body", now=NOW, **changed):
        return signing.verify([b"newer", b"key"], "POST", uri, body, headers | changed, now)

    assert accepted(now=NOW - 60) and accepted(now=NOW + 60)
    assert not (accepted(now=NOW + 61) or accepted(uri="/a?b") or accepted(body=b"other"))
    for junk in ("", "é", "-1", "9" * 5000):
        assert not (accepted(**{signing.TIMESTAMP: junk}) or accepted(**{signing.SIGNATURE: junk}))
