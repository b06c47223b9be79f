"""`plan --on` with a Job that the fleet is running already, and with input that is empty."""

import json

import pytest

from tests.support import dumps, objects

GPU = "example.com/gpu"
NODES = [objects.node(name, **{GPU: "8"}) for name in ("a", "b")]


def job(pods, gpus, **more):
    container = {"name": "main", "image": "example", "resources": {"limits": {GPU: str(gpus)}}}
    spec = {"parallelism": pods, "template": {"spec": {"containers": [container]}}, **more}
    return objects.manifest("Job", "train", "default", spec) | {"apiVersion": "batch/v1"}


def running(pods, gpus):
    spec = job(pods, gpus)["spec"]["template"]["spec"] | {"nodeName": "a"}
    for number in range(pods):
        pod = dumps.controlled(objects.manifest("Pod", f"train-x{number}", "default", spec), "Job")
        pod["metadata"]["ownerReferences"][0] |= {"apiVersion": "batch/v1", "name": "train"}
        yield pod | {"status": {"phase": "Running"}}


@pytest.fixture
def verdict(tmp_path):
    def run(question, *flags):
        fleet = dumps.write(tmp_path / "fleet.json", *NODES, job(3, 2), *running(3, 2))
        done = dumps.run(
            "plan", "--on", fleet, "-f", "-", "-o", "verdict", *flags, stdin=[question]
        )
        return json.loads(done.stdout) | {"status": done.exit_code}

    return run


@pytest.mark.parametrize(("gpus", "answer"), [(2, (0, 0, 0)), (4, (3, 3, 0)), (8, (3, 2, 1))])
def test_an_edited_job_is_tried_with_its_new_template(verdict, gpus, answer):
    found = verdict(job(3, gpus))
    assert (found["asked"], found["placed"], found["status"]) == answer


@pytest.mark.parametrize("more", [{}, {"scheduling": {"schedulingPolicy": {"gang": {}}}}])
def test_each_copy_of_a_partly_running_job_has_all_of_its_pods(verdict, more):
    found = verdict(job(4, 2, **more), "--how-many")
    assert (found["asked"], found["howMany"]) == (1, 2)


@pytest.mark.parametrize("flag", ["--on", "-f"])
def test_neither_the_fleet_nor_the_question_may_be_empty(tmp_path, flag):
    (empty := tmp_path / "empty.yaml").touch()
    full = dumps.write(tmp_path / "full.json", *NODES)
    files = {"--on": full, "-f": full} | {flag: empty}
    done = dumps.run("plan", *(word for pair in files.items() for word in pair))
    assert (done.exit_code, done.stdout, "empty.yaml is empty" in done.stderr) == (2, "", True)
