"""Issuing and renewal, judged by OpenSSL where trust is the question."""

import ssl
import time
from dataclasses import replace

import pytest
from cryptography import x509

from controller.certificates.issuing import MAX_OLD_AUTHORITIES, Material, host_name, issue, renewal_time

HOST = host_name("warmpool-webhook", "warmpool")
DAY = 86400
LIFE = 90 * DAY
NOW = int(time.time())


def handshake(tmp_path, served, bundle, host=HOST):
    pair = tmp_path / "pair.pem"
    pair.write_bytes(served.certificate + served.key)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(pair)
    calling = ssl.create_default_context(cadata=bundle.decode())
    calling.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = calling.wrap_bio(down, up, server_hostname=host)
    for side in (client, serving.wrap_bio(up, down, server_side=True)):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()


def count(bundle):
    return len(x509.load_pem_x509_certificates(bundle))


def test_an_issued_certificate_is_trusted_for_its_service_only(tmp_path):
    material = issue(HOST, LIFE, NOW)
    handshake(tmp_path, material, material.authorities)
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        handshake(tmp_path, material, material.authorities, "other.warmpool.svc")


def test_the_longest_names_fit(tmp_path):
    host = host_name("s" * 63, "n" * 63)
    material = issue(host, LIFE, NOW)
    handshake(tmp_path, material, material.authorities, host)


def test_a_clock_that_is_minutes_behind_trusts_a_new_certificate(tmp_path):
    material = issue(HOST, LIFE, time.time() + 120)
    handshake(tmp_path, material, material.authorities)


def test_the_new_bundle_trusts_both_certificates_and_the_old_one_only_its_own(tmp_path):
    old = issue(HOST, LIFE, NOW - 60 * DAY)
    new = issue(HOST, LIFE, NOW, old.authorities)
    handshake(tmp_path, old, new.authorities)
    handshake(tmp_path, new, new.authorities)
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(tmp_path, new, old.authorities)


def test_renewal_comes_after_two_thirds_of_the_life():
    assert renewal_time(issue(HOST, LIFE, NOW), HOST, LIFE, NOW + DAY) == NOW + 60 * DAY


def test_a_shorter_lifetime_applies_at_once_and_a_longer_one_never_outlives_the_certificate():
    material = issue(HOST, LIFE, NOW)
    assert renewal_time(material, HOST, 3 * DAY, NOW) == NOW + 2 * DAY
    assert renewal_time(material, HOST, 10 * LIFE, NOW) == NOW + 60 * DAY


GOOD, OTHER = issue(HOST, LIFE, NOW), issue(HOST, LIFE, NOW)
UNUSABLE = {
    "empty": Material(),
    "cut certificate": replace(GOOD, certificate=GOOD.certificate[:200]),
    "binary key": replace(GOOD, key=b"\xff\x00"),
    "another key": replace(GOOD, key=OTHER.key),
    "no authority": replace(GOOD, authorities=b""),
    "another authority": replace(GOOD, authorities=OTHER.authorities),
    "a CA as the certificate": replace(GOOD, certificate=GOOD.authorities),
    "another host": issue("other.warmpool.svc", LIFE, NOW),
    "expired": issue(HOST, LIFE, NOW - 2 * LIFE),
    "not valid yet": issue(HOST, LIFE, NOW + DAY),
}


@pytest.mark.parametrize("fault", UNUSABLE)
def test_unusable_material_is_due_now(fault):
    assert renewal_time(UNUSABLE[fault], HOST, LIFE, NOW) == NOW


def test_years_of_renewals_keep_exactly_the_previous_authority():
    material, now = issue(HOST, LIFE, NOW), NOW
    for _ in range(20):
        previous, now = material, renewal_time(material, HOST, LIFE, now)
        material = issue(HOST, LIFE, now, previous.authorities)
        assert count(material.authorities) == 2
        assert renewal_time(replace(previous, authorities=material.authorities), HOST, LIFE, now - 1) == now


def test_hasty_renewals_keep_the_bundle_bounded():
    material = GOOD
    for _ in range(10):
        material = issue(HOST, LIFE, NOW, material.authorities * 2)
    assert count(material.authorities) == 1 + MAX_OLD_AUTHORITIES


def test_damage_in_a_bundle_does_not_lose_the_rest(tmp_path):
    damaged = b"\xff-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n" + GOOD.authorities
    handshake(tmp_path, GOOD, issue(HOST, LIFE, NOW, damaged).authorities)


def test_the_key_is_not_in_the_repr():
    assert "PRIVATE" not in repr(GOOD)
