"""Mistakes in settings that hold credentials are named, and the credentials are not."""

import pytest

from moorage_claim_api.access.users import Users
from moorage_store.errors import Unusable
from moorage_store.kafka import configured
from moorage_store.postgres import Postgres

SASL = "sasl: {mechanism: PLAIN, username: u, %s}"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (SASL % "password:SECRET", r"a field is unknown.*\$\.sasl"),
        (SASL % "password: a,SECRET", "a field is unknown"),
        (SASL % "password: a,SEC`SECRET", "a field is unknown"),
        (SASL % "password: *SECRET", "not YAML, at line 1"),
        ("tls:\n" + SASL % "password: SECRET", r"got `null` - at `\$\.tls`"),
        ("tls: {key: client.key}", "tls.key needs tls.cert"),
        ("maxMessageBytes: 1048576", r">= 8388608 - at `\$\.maxMessageBytes`"),
        ("tls: {}\n---\ntls: {}", "one YAML document"),
    ],
)
def test_a_bad_kafka_config(tmp_path, text, words):
    (tmp_path / "kafka.yaml").write_text(text)
    with pytest.raises(Unusable, match=words) as refused:
        configured("", tmp_path / "kafka.yaml")
    assert "SECRET" not in str(refused.value)


@pytest.mark.parametrize(
    ("text", "protocol"),
    [
        ("tls: {}", "SSL"),
        (SASL % "password: p", "SASL_PLAINTEXT"),
        ("tls: {}\n" + SASL % "password: p", "SASL_SSL"),
    ],
)
def test_a_good_kafka_config(tmp_path, text, protocol):
    (tmp_path / "kafka.yaml").write_text(text)
    assert configured("", tmp_path / "kafka.yaml").security["security_protocol"] == protocol


def test_a_token_without_a_space_before_it(tmp_path):
    (tmp_path / "access.yaml").write_text("users: [{name: a, role: viewer, token:SECRET}]")
    with pytest.raises(ValueError, match=r"a field is unknown.*users\[0\]") as refused:
        Users("admin", tmp_path / "access.yaml")
    assert "SECRET" not in str(refused.value)


@pytest.mark.parametrize(
    "rest",
    [f"u:SECRET{mark}SECRET@db/x" for mark in "/?#@"]
    + ["u:12/SECRET@db/x", "u:SECRET?a=b@db/x", "u@db/x?password=a&SECRET"],
)
def test_a_password_that_cuts_the_postgres_url_short(rest):
    with pytest.raises(Unusable, match="percent-encoded") as refused:
        Postgres(f"postgresql://{rest}", "cell")
    assert "SECRET" not in str(refused.value)


@pytest.mark.parametrize(
    "rest", ["u:a%2Fb@db:5432/x", "u@[::1]:5432,other/x", "/x?host=/run/postgresql&user=u@site"]
)
def test_good_postgres_urls(rest):
    Postgres(f"postgresql://{rest}", "cell")


def test_a_missing_certificate_for_postgres_is_named(tmp_path):
    with pytest.raises(Unusable, match=r"sslrootcert is not a file: .*ca\.pem"):
        Postgres(f"postgresql://u@db/x?sslrootcert={tmp_path}/ca.pem", "cell")
