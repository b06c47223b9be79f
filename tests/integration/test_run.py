"""`moorage run` on this machine's own CPUs."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.infra.cell import MOORAGE, Cell
from tests.infra.processes import free_port, until
from tests.support import objects

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux and two CPUs"
)

PODS = "/api/v1/namespaces/default/pods"
CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"
SHOW_CPUS = "grep Cpus_allowed_list /proc/self/status | cut -f2; read line"
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture(scope="module")
def two_cpus():
    return [str(cpu) for cpu in sorted(os.sched_getaffinity(0))[:2]]


@pytest.fixture(scope="module")
def cell(tmp_path_factory, two_cpus):
    with Cell(tmp_path_factory.mktemp("run")) as cell:
        cell.up("--cpuset", ",".join(two_cpus))
        (node,) = cell.items("/api/v1/nodes")  # it is there as soon as the kubeconfig is
        fleet = (
            objects.device_class(),
            objects.gpus(node["metadata"]["name"], 1),
            objects.template(),
        )
        cell.kubectl("create", "-f", "-", stdin=objects.as_list(*fleet))
        yield cell


@pytest.fixture
def run(cell):
    """Starts a shell script. Every test must leave no pod and no claim behind."""
    with ExitStack() as stack:

        def start(script, *flags, **options):
            command = [*MOORAGE, "run", "--kubeconfig", cell.kubeconfig, *flags, "--"]
            words = ["sh", "-c", script] if isinstance(script, str) else script
            process = subprocess.Popen([*command, *words], text=True, **PIPES | options)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start
    until(lambda: not cell.items(PODS) + cell.items(CLAIMS), "all to be released", 10)


def line(stream):
    return stream.readline().strip()


def is_gone(pid):
    return not Path(f"/proc/{pid}").exists()


def test_two_get_different_cpus_and_a_third_waits(cell, run, two_cpus):
    first, second = (run(SHOW_CPUS, "--cpus", "1") for _ in range(2))
    cpus = [line(first.stdout), line(second.stdout)]
    assert sorted(cpus) == sorted(two_cpus)
    zones = json.loads(cell.moorage("status", "-o", "json").stdout)["zones"]
    assert {zone["free"] for zone in zones if zone["resource"] == "cpu"} == {"0"}
    third = run(SHOW_CPUS, "--cpus", "1")
    assert line(third.stderr).startswith("Waiting")
    impatient, interrupted = run("echo ran", "--wait", "0.2"), run("echo ran")
    assert (impatient.communicate()[0], impatient.returncode) == ("", 1)
    line(interrupted.stderr)
    interrupted.terminate()
    assert (interrupted.communicate()[0], interrupted.returncode) == ("", 128 + signal.SIGTERM)

    assert second.communicate("\n") == ("", "")
    assert line(third.stdout) == cpus[1]
    for each in first, third:
        each.communicate("\n")
    assert [each.returncode for each in (first, second, third)] == [0, 0, 0]


def test_memory_is_bound_to_its_zone(run):
    if not Path("/proc/self/numa_maps").exists():
        pytest.skip("this kernel has no NUMA")
    script = "echo $MOORAGE_ALLOCATED_NUMA_NODES; head -1 /proc/self/numa_maps"
    zone, policy = run(script, "--memory", "64Mi").communicate()[0].splitlines()
    assert policy.split()[1] == f"bind:{zone}"


def test_the_devices_environment_is_awaited_and_passed_on(cell, run, tmp_path):
    flags = "--claim-template", "one-gpu", "--cdi-dir", tmp_path, "--cdi-wait"
    process = run("echo $GPU $MOORAGE_ALLOCATED_DEVICES", *flags, "60")
    (claim,) = until(lambda: cell.items(CLAIMS), "the claim")
    uid = claim["metadata"]["uid"]
    device = {"name": uid, "containerEdits": {"env": ["GPU=a=b"]}}
    spec = {"cdiVersion": "0.5.0", "kind": f"k8s.{objects.DRIVER}/claim", "devices": [device]}
    (tmp_path / f"k8s.{objects.DRIVER}-claim_{uid}.json").write_text(json.dumps(spec))
    variable, devices = process.communicate()[0].split()
    assert (variable, devices.endswith("/gpu-0")) == ("a=b", True)


def test_it_does_not_start_unless_its_devices_are_prepared(run, tmp_path):
    flags = "--claim-template", "one-gpu", "--cdi-dir", tmp_path, "--cdi-wait", "0"
    process = run("echo ran", *flags)
    out, error = process.communicate()
    assert (process.returncode, out) == (1, "")
    assert f"{objects.DRIVER} has not prepared its devices" in error
    assert run("echo ran", *flags, "--no-cdi", objects.DRIVER).communicate() == ("ran\n", "")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--cpus", "64"], "has 2 to offer"),
        (["--memory", "1Pi"], "it asks for 1Pi of memory"),
        (["--gpus", "1"], "start its agent with --offer-gpus"),
    ],
)
def test_it_does_not_wait_for_more_than_the_host_has(run, flags, cause):
    process = run("echo ran", *flags)
    out, error = process.communicate()
    assert (process.returncode, out, cause in error) == (1, "", True), error


def test_a_host_that_offers_no_gpus_leaves_their_variables_alone(run):
    process = run("echo $CUDA_VISIBLE_DEVICES", env=os.environ | {"CUDA_VISIBLE_DEVICES": "3"})
    assert process.communicate()[0] == "3\n"


def test_a_name_that_is_taken_is_refused_and_its_holder_goes_on(cell, run):
    first = run(SHOW_CPUS, "--name", "train")
    line(first.stdout)
    second = run("echo ran", "--name", "train")
    assert "there is a pod train already" in second.communicate()[1]
    assert [pod["metadata"]["name"] for pod in cell.items(PODS)] == ["train"]
    assert (first.communicate("\n"), first.returncode, second.returncode) == (("", ""), 0, 2)
    assert run("true", "--name", "train").wait() == 0


def test_a_command_that_is_preempted_is_told_for_whom(cell, run):
    cell.kubectl("create", "priorityclass", "urgent", "--value", "10")
    victim = run(SHOW_CPUS, "--cpus", "2")
    line(victim.stdout)
    assert run("true", "--name", "rush", "--priority-class", "urgent").wait() == 0
    assert victim.wait() == 128 + signal.SIGTERM
    assert "default/rush" in victim.stderr.read()


def test_at_its_time_limit_it_is_stopped_before_the_claim_is_freed(cell, run):
    script = "trap 'echo term; read line; exit 3' TERM; echo up; sleep 300"
    process = run(script, "--time-limit", "1h30m", "--grace", "60", "--name", "short")
    assert line(process.stdout) == "up"
    assert cell.get(f"{PODS}/short")["spec"]["activeDeadlineSeconds"] == 5400
    cell.kubectl("patch", "pod", "short", "-p", '{"spec": {"activeDeadlineSeconds": 1}}')
    assert line(process.stdout) == "term"
    assert run("true", "--cpus", "2", "--wait", "0").wait() == 1
    assert "DeadlineExceeded" in process.communicate("\n")[1]


@pytest.mark.parametrize(
    ("script", "status"),
    [("exit 42", 42), ("kill -SEGV $$", 139), (["./absent"], 127), (["absent"], 127), (["/"], 126)],
)
def test_the_exit_status_is_the_commands(run, script, status):
    assert run(script, "--wait", "0").wait() == status


def test_signals_are_passed_on(run):
    process = run("trap 'echo usr1' USR1; trap 'exit 7' TERM; echo up; while :; do sleep .05; done")
    assert line(process.stdout) == "up"
    process.send_signal(signal.SIGUSR1)
    assert line(process.stdout) == "usr1"
    process.terminate()
    assert process.wait() == 7


def test_ctrl_c_reaches_the_command_once(run):
    code = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, both := {signal.SIGINT, signal.SIGUSR1})
print("up", flush=True)
while (number := signal.sigwait(both)) == signal.SIGINT:
    print("int", flush=True)
"""
    terminal, inside = pty.openpty()

    def at_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.close(os.open(os.ttyname(inside), os.O_RDWR))

    process = run([sys.executable, "-c", code], start_new_session=True, preexec_fn=at_a_terminal)
    assert line(process.stdout) == "up"
    os.write(terminal, b"\x03")
    assert line(process.stdout) == "int"
    process.send_signal(signal.SIGUSR1)
    assert (process.wait(), process.stdout.read()) == (0, "")
    os.close(terminal)
    os.close(inside)


def test_if_it_is_killed_all_that_it_started_dies_and_the_claim_is_freed(cell, run):
    process = run("setsid sleep 300 & echo $$ $!; wait", "--cpus", "2", "--lease", "3")
    pids = line(process.stdout).split()
    assert run("true", "--wait", "4").wait() == 1  # so the lease is being renewed
    process.kill()
    until(lambda: all(map(is_gone, pids)), "the command to die")
    assert run("true", "--cpus", "2").wait() == 0
    assert "LeaseExpired" in [event["reason"] for event in cell.items("/api/v1/events")]


def test_what_the_command_leaves_behind_does_not_outlive_the_claim(run):
    assert is_gone(run("sleep 300 & echo $!").communicate()[0].strip())


def test_if_its_pod_is_deleted_the_command_is_stopped_before_the_claim_is_freed(cell, run):
    process = run("trap 'echo term; read line; exit 3' TERM; echo up; sleep 300", "--grace", "60")
    assert line(process.stdout) == "up"
    cell.kubectl("delete", "pods", "--all", "--wait=false")
    assert line(process.stdout) == "term"
    assert objects.held(cell.items(CLAIMS))
    assert "was ended" in process.communicate("\n")[1]
    assert process.returncode == 3

    stubborn = run("trap '' TERM; echo up; sleep 300", "--grace", "0.1")
    assert line(stubborn.stdout) == "up"
    cell.kubectl("delete", "pods", "--all")
    assert stubborn.wait() == 128 + signal.SIGKILL


def test_the_grace_is_also_for_what_a_wrapper_script_has_started(cell, run):
    worker = "trap 'sleep .3; echo saved; exit' TERM; echo up; while :; do sleep .05; done"
    process = run(["sh", "-c", 'sh -c "$0"; echo unreached', worker], "--grace", "60")
    assert line(process.stdout) == "up"
    cell.kubectl("delete", "pods", "--all", "--wait=false")
    assert (process.communicate()[0], process.returncode) == ("saved\n", 128 + signal.SIGTERM)


def test_the_exit_status_survives_a_caller_that_ignores_its_children(run):
    process = run("exit 42", preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    assert process.wait() == 42


def test_a_cordoned_host_takes_no_new_command(cell, run):
    name = cell.items("/api/v1/nodes")[0]["metadata"]["name"]
    cell.kubectl("cordon", name)
    process = run("true")
    assert line(process.stderr).startswith("Waiting")
    assert "cordoned" in line(process.stderr)
    cell.kubectl("uncordon", name)
    assert process.wait() == 0


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--memory", "2GB"], "not a quantity"),
        (["--memory", "512m"], "not a size"),
        (["--wait", "nan"], "numbers of seconds"),
        (["--cpus", "0"], "not in the range"),
        (["--claim-template", "absent"], '"absent" not found'),
        (["--node-name", "elsewhere"], "has no node elsewhere"),
        (["--name", "My/Job"], "is not a name"),
        (["--priority-class", "absent"], "no PriorityClass with name absent"),
        (["--time-limit", "0"], "such as 1h30m"),
        (["--time-limit", "-5m"], "such as 1h30m"),
        (["-n", "absent"], '"absent" not found'),
    ],
)
def test_bad_input_is_named_and_runs_nothing(run, flags, cause):
    process = run("echo ran", *flags)
    out, error = process.communicate()
    assert (process.returncode, out, cause in error) == (2, "", True), error


def test_without_claim_api_it_exits_with_3(cell, run, tmp_path):
    config = cell.kubeconfig.read_text().replace(f":{cell.port}", f":{free_port()}")
    (tmp_path / "kubeconfig").write_text(config)
    assert run("true", "--kubeconfig", tmp_path / "kubeconfig").wait() == 3


def test_a_command_whose_pod_reaches_its_deadline_is_stopped_and_told_why(cell, run):
    process = run(SHOW_CPUS, "--cpus", "1")
    line(process.stdout)
    (pod,) = cell.items(PODS)
    patch = '{"spec": {"activeDeadlineSeconds": 1}}'
    cell.kubectl("patch", "pod", pod["metadata"]["name"], "-p", patch)
    assert process.wait() == 128 + signal.SIGTERM
    assert "DeadlineExceeded: It has run for its activeDeadlineSeconds" in process.stderr.read()
