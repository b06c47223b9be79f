"""Kafka and Postgres: in containers where Docker has or can pull the images, else as processes."""

import os
import pwd
import signal
import socket
import struct
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from tests.infra import tools
from tests.infra.processes import Process, free_port, listening, until

KAFKA_IMAGE = os.environ.get("MOORAGE_TEST_KAFKA_IMAGE", f"apache/kafka:{tools.KAFKA_VERSION}")
POSTGRES_IMAGE = os.environ.get("MOORAGE_TEST_POSTGRES_IMAGE", f"postgres:{tools.POSTGRES_VERSION}")
CLUSTER_ID = "bW9vcmFnZS10ZXN0LWthZg"


@contextmanager
def kafka():
    """Yields the bootstrap address."""
    start = _kafka_container if _docker_has(KAFKA_IMAGE) else _kafka_process
    with start(free_port()) as address:
        yield address


@contextmanager
def postgres():
    """Yields a superuser's URL."""
    start = _postgres_container if _docker_has(POSTGRES_IMAGE) else _postgres_process
    with start(free_port()) as url:
        yield url


def _docker_has(image):
    import docker

    try:
        with closing(docker.from_env()) as engine:
            if not engine.images.list(image):
                engine.images.pull(image)
    except (docker.errors.DockerException, OSError):
        return False
    return True


def _kafka_settings(host, port, controller_port):
    return {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@127.0.0.1:{controller_port}",
        "listeners": f"PLAINTEXT://{host}:{port},CONTROLLER://127.0.0.1:{controller_port}",
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port}",
        "controller.listener.names": "CONTROLLER",
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT",
        "auto.create.topics.enable": "false",
        "group.initial.rebalance.delay.ms": 0,
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
    }


@contextmanager
def _kafka_container(port):
    from testcontainers.core.container import DockerContainer

    container = DockerContainer(KAFKA_IMAGE).with_env("CLUSTER_ID", CLUSTER_ID)
    container.ports[str(port)] = ("127.0.0.1", port)
    for name, value in _kafka_settings("", port, 9093).items():
        container.with_env("KAFKA_" + name.upper().replace(".", "_"), str(value))

    def is_ready():
        container.reload()
        if container.status == "exited":
            raise RuntimeError(f"{KAFKA_IMAGE} ended:\n{b''.join(container.get_logs()).decode()}")
        return _kafka_answers(port)

    with container:
        until(is_ready, "Kafka to answer", 120)
        yield f"127.0.0.1:{port}"


def _kafka_answers(port):
    """Docker accepts connections before the broker does, so ask for its ApiVersions."""
    try:
        with socket.create_connection(("127.0.0.1", port), 5) as connection:
            connection.sendall(struct.pack(">ihhih", 10, 18, 0, 1, 0))
            return bool(connection.recv(1))
    except OSError:
        return False


@contextmanager
def _postgres_container(port):
    from testcontainers.community.postgres import PostgresContainer

    container = PostgresContainer(POSTGRES_IMAGE, driver=None)
    container.ports["5432"] = ("127.0.0.1", port)
    with container:
        yield f"postgresql://{container.username}:{container.password}@127.0.0.1:{port}/postgres"


@contextmanager
def _kafka_process(port):
    with kafka_broker(port):
        yield f"127.0.0.1:{port}"


@contextmanager
def kafka_broker(port, edit=lambda settings: settings):
    """A broker as a process, for a test that kills it or changes its settings."""
    with kafka_brokers([port], edit) as (broker,):
        yield broker


@contextmanager
def kafka_brokers(ports, edit=lambda settings: settings):
    """One cluster, in which each broker is a controller too."""
    java = [tools.java(), "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    java += ["-cp", tools.kafka_jars() / "*"]
    controllers = {node: free_port() for node in range(1, len(ports) + 1)}
    common = {
        "controller.quorum.voters": ",".join(f"{n}@127.0.0.1:{p}" for n, p in controllers.items()),
        "offsets.topic.replication.factor": len(ports),
        "transaction.state.log.replication.factor": len(ports),
        "transaction.state.log.min.isr": len(ports) // 2 + 1,
    }
    with tempfile.TemporaryDirectory(prefix="moorage-kafka-") as name, ExitStack() as stack:
        brokers = []
        for (node, controller), port in zip(controllers.items(), ports, strict=True):
            config, own = (
                Path(name, f"{node}.properties"),
                {"node.id": node, "log.dirs": f"{name}/{node}"},
            )
            settings = edit(_kafka_settings("127.0.0.1", port, controller) | common | own)
            config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
            _run([*java, "kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", config])
            broker = Process([*java, "kafka.Kafka", config], f"{name}/{node}.log", signal.SIGKILL)
            broker.is_ready = partial(listening, port)
            brokers.append(stack.enter_context(broker))
        for broker in brokers:
            broker.wait_for(broker.is_ready, "Kafka to listen")
        yield brokers


@contextmanager
def _postgres_process(port):
    with postgres_server(port):
        yield postgres_url(port)


def postgres_url(port):
    return f"postgresql://moorage@127.0.0.1:{port}/postgres"


@contextmanager
def postgres_server(port):
    """Postgres as a process, for a test that kills it."""
    programs = tools.postgres_bin()
    with tempfile.TemporaryDirectory(prefix="moorage-postgres-") as name:
        folder = Path(name)
        options = {"cwd": folder}
        if os.geteuid() == 0:
            # Postgres refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        data = folder / "data"
        initdb = [programs / "initdb", "-D", data, "-U", "moorage", "-A", "trust", "--no-sync"]
        _run([*initdb, "--encoding=UTF8", "--locale=C"], **options)
        with (data / "pg_hba.conf").open("a") as rules:
            rules.write("host all all 127.0.0.0/8 trust\n")  # for the hosts of a private `Network`
        command = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", ""]
        ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
        with Process(command, folder / "log", signal.SIGQUIT, **options) as server:
            server.is_ready = lambda: subprocess.run(ready).returncode == 0
            server.wait_for(server.is_ready, "Postgres to answer")
            yield server


@contextmanager
def pgbouncer(url):
    """A PgBouncer with session pooling before a Postgres. Yields the URL through it."""
    (program, libraries), behind, port = tools.pgbouncer(), urlsplit(url), free_port()
    with tempfile.TemporaryDirectory(prefix="moorage-pgbouncer-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        login = f"user={behind.username} password={behind.password or 'none'}"
        (folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={behind.port} {login}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = session\ndefault_pool_size = 40\n"
        )
        as_nobody = ["--user", "nobody"] if os.geteuid() == 0 else []
        environment = os.environ | {"LD_LIBRARY_PATH": libraries}
        command = [program, *as_nobody, folder / "ini"]
        with Process(command, folder / "log", signal.SIGKILL, env=environment) as server:
            server.wait_for(partial(listening, port), "PgBouncer to listen")
            yield url.replace(str(behind.port), str(port))


def _run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
