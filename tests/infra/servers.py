"""Kafka and Postgres: in containers where Docker has or can pull the images, else as processes."""

import os
import pwd
import signal
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from tests.infra import tools
from tests.infra.processes import Process, free_port, listening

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
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    container = DockerContainer(KAFKA_IMAGE).with_env("CLUSTER_ID", CLUSTER_ID)
    container.ports[str(port)] = ("127.0.0.1", port)
    for name, value in _kafka_settings("", port, 9093).items():
        container.with_env("KAFKA_" + name.upper().replace(".", "_"), str(value))
    with container.waiting_for(LogMessageWaitStrategy("Kafka Server started")):
        yield f"127.0.0.1:{port}"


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
    java = [tools.java(), "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    java += ["-cp", tools.kafka_jars() / "*"]
    with tempfile.TemporaryDirectory(prefix="moorage-kafka-") as name:
        folder = Path(name)
        config = folder / "server.properties"
        settings = _kafka_settings("127.0.0.1", port, free_port()) | {"log.dirs": folder / "data"}
        config.write_text("".join(f"{key}={value}\n" for key, value in edit(settings).items()))
        _run([*java, "kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", config])
        with Process([*java, "kafka.Kafka", config], folder / "log", signal.SIGKILL) as broker:
            broker.wait_for(lambda: listening(port), "Kafka to listen")
            yield broker


@contextmanager
def _postgres_process(port):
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
        command = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", ""]
        ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
        with Process(command, folder / "log", signal.SIGQUIT, **options) as server:
            server.wait_for(lambda: subprocess.run(ready).returncode == 0, "Postgres to answer")
            yield f"postgresql://moorage@127.0.0.1:{port}/postgres"


def _run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
