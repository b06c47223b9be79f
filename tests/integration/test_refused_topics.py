"""A real broker that refuses a topic's settings ends a command, since asking again cannot help."""

import subprocess
import sys

import pytest

from tests.infra import servers, tools
from tests.infra.cell import MOORAGE
from tests.infra.processes import free_port
from tests.support import ledgers
from tests.support.core import Core

POLICY = """
import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

public class NotForEver implements CreateTopicPolicy {
    public void validate(RequestMetadata request) {
        if ("-1".equals(request.configs().get("retention.ms")))
            throw new PolicyViolationException("nothing is kept for ever here");
    }
    public void configure(Map<String, ?> settings) {}
    public void close() {}
}
"""
# No broker of today finds Moorage's own settings invalid.
WITH_AN_INVALID_SETTING = """
import runpy
from moorage_store.kafka import topics
topics._SETTINGS["commands"]["segment.bytes"] = "1"
runpy.run_module("moorage_cli", run_name="__main__")
"""


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """Yields the address of a broker whose policy forbids a topic such as the ledger."""
    folder, programs = tmp_path_factory.mktemp("jars"), tools.java().parent
    if not (programs / "javac").exists():
        programs = tools.conda("openjdk=21") / "lib" / "jvm" / "bin"
    for jar in tools.kafka_jars().iterdir():
        (folder / jar.name).symlink_to(jar)
    (folder / "NotForEver.java").write_text(POLICY)
    for command in (
        [programs / "javac", "--release", "17", "-proc:none", "-cp", "*", "NotForEver.java"],
        [programs / "jar", "cf", "policy.jar", "NotForEver.class"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    port, policy = free_port(), {"create.topic.policy.class.name": "NotForEver"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tools, "kafka_jars", lambda: folder)
        with servers.kafka_broker(port, lambda settings: settings | policy):
            patch.undo()
            yield f"127.0.0.1:{port}"


@pytest.mark.parametrize("command", ["allocator", "import"])
@pytest.mark.parametrize(
    ("program", "stream", "cause"),
    [
        (MOORAGE, "ledger", "nothing is kept for ever here"),
        ([sys.executable, "-c", WITH_AN_INVALID_SETTING], "commands", "segment.bytes"),
    ],
    ids=["by-policy", "as-invalid"],
)
def test_a_refused_topic_gives_status_2_and_the_cause(
    broker, command, program, stream, cause, tmp_path
):
    cell = f"{command}-{stream}"
    words = [command, "--kafka", broker, "--cell", cell]
    if command == "import":
        words += ["--file", ledgers.write(tmp_path / "ledger", Core().records)]
    done = subprocess.run([*program, *words], capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    assert done.stderr.count(f"cannot create topic moorage.{cell}.{stream}") == 1
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
