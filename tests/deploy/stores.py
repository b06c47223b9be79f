"""Kafka and Postgres outside the cluster, with TLS. Each comes with the files of its Secret."""

import shutil
from contextlib import contextmanager
from pathlib import Path

from cryptography.hazmat.primitives import serialization

from tests.deploy import programs
from tests.deploy.cluster import NodeAuthority, forwarding
from tests.e2e.sandbox import ADDRESS
from tests.infra import servers, tools
from tests.infra.processes import free_port

_LOGIN = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_moorage="secret";'
_CLIENT = "tls: {ca: ca.pem}\nsasl: {mechanism: PLAIN, username: moorage, password: secret}\n"


@contextmanager
def kafka(folder):
    """Yields the address for pods, and the files."""
    authority, port = NodeAuthority(), free_port()
    certificate, key = authority.issue("kafka")
    key = serialization.load_pem_private_key(key, None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (keystore := folder / "kafka.pem").write_bytes(key + certificate)

    def edit(settings):
        for name in ("listeners", "advertised.listeners"):
            settings[name] += f",PODS://{ADDRESS}:{port}"
        settings["listener.security.protocol.map"] += ",PODS:SASL_SSL"
        return settings | {
            "listener.name.pods.sasl.enabled.mechanisms": "PLAIN",
            "listener.name.pods.plain.sasl.jaas.config": _LOGIN,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
        }

    with servers.kafka_broker(free_port(), edit):
        yield f"{ADDRESS}:{port}", {"kafka.yaml": _CLIENT, "ca.pem": authority.pem.decode()}


@contextmanager
def postgres(mounted_at):
    authority, port = NodeAuthority(), free_port()

    def sql(text):
        return programs.run(
            tools.postgres_bin() / "psql", "-XAtc", text, servers.postgres_url(port)
        )

    with servers.postgres_server(port), forwarding((ADDRESS, port), lambda: ("127.0.0.1", port)):
        data = Path(sql("SHOW data_directory").strip())
        for name, pem in zip(("server.crt", "server.key"), authority.issue("db"), strict=True):
            (data / name).touch(0o600)
            (data / name).write_bytes(pem)
            shutil.chown(data / name, data.owner())
        sql("ALTER SYSTEM SET ssl = on")
        sql("SELECT pg_reload_conf()")
        url = f"postgresql://moorage@{ADDRESS}:{port}/postgres"
        url += f"?sslmode=verify-full&sslrootcert={mounted_at}/ca.pem"
        yield {"url": url, "ca.pem": authority.pem.decode()}
