"""Programs from conda-forge and jars from Maven, cached between runs."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

KAFKA_VERSION = "4.4.0"
POSTGRES_VERSION = "18"

# Under root, Postgres runs as nobody, who cannot reach root's home.
_CACHES = Path("/var/cache") if os.geteuid() == 0 else Path.home() / ".cache"
CACHE = Path(os.environ.get("MOORAGE_TEST_CACHE") or _CACHES / "moorage")

POM = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>dev.moorage</groupId><artifactId>test-kafka</artifactId><version>1</version>
<dependencies><dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
<version>{KAFKA_VERSION}</version></dependency></dependencies></project>"""


def cached(name, install):
    """The folder that `install` filled, once for all processes. A broken attempt is redone."""
    folder = CACHE / re.sub(r"[^\w.-]+", "-", name)
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".installed").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            install(folder)
            (folder / ".installed").touch()
    return folder


def conda(*specs):
    """The prefix that holds these conda-forge packages."""

    async def install(prefix):
        import rattler

        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], list(specs), virtual_packages=virtual)
        await rattler.install(
            records, target_prefix=prefix, cache_dir=CACHE / "packages", show_progress=False
        )

    def install_apart(prefix):
        # A thread of its own, as the caller may be inside an event loop.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, install(prefix)).result()

    return cached("+".join(specs), install_apart)


def postgres_bin():
    return conda(f"postgresql={POSTGRES_VERSION}") / "bin"


def pgbouncer():
    """The machine's PgBouncer and the libraries that it needs, or else Debian's, unpacked."""
    if found := shutil.which("pgbouncer"):
        return Path(found), ""

    def install(folder):
        lists = folder / "lists"
        (lists / "partial").mkdir(parents=True)
        apt = ["apt-get", "-qq", "-o", f"Dir::State::Lists={lists}", "-o", f"Dir::Cache={folder}"]
        subprocess.run([*apt, "update"], check=True)
        plan = [*apt, "--simulate", "--no-install-recommends", "install", "pgbouncer"]
        said = subprocess.run(plan, check=True, capture_output=True, text=True).stdout
        packages = re.findall(r"^Inst (pgbouncer|lib\S+)", said, re.MULTILINE)
        subprocess.run([*apt, "download", *packages], cwd=folder, check=True)
        for package in folder.glob("*.deb"):
            subprocess.run(["dpkg", "--extract", package, folder], check=True)

    folder = cached("pgbouncer", install)
    return folder / "usr/sbin/pgbouncer", ":".join(map(str, folder.glob("usr/lib/*-linux-gnu")))


def java():
    """The machine's Java if Kafka can run on it, or else one from conda-forge."""
    if found := shutil.which("java"):
        said = subprocess.run([found, "-version"], capture_output=True, text=True).stderr
        if (version := re.search(r'version "(\d+)', said)) and int(version[1]) >= 17:
            return Path(found).resolve()
    return conda("openjdk=21") / "lib" / "jvm" / "bin" / "java"


def kafka_jars():
    def install(folder):
        maven = shutil.which("mvn") or conda("maven=3") / "bin" / "mvn"
        (folder / "pom.xml").write_text(POM)
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
        subprocess.run(
            [
                maven,
                "--quiet",
                "--batch-mode",
                goal,
                "-DincludeScope=runtime",
                "-DoutputDirectory=jars",
            ],
            cwd=folder,
            env=os.environ | {"JAVA_HOME": str(java().parent.parent)},
            check=True,
        )

    return cached(f"kafka-{KAFKA_VERSION}", install) / "jars"
