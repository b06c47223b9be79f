"""Files as people save them, through `moorage plan`."""

import json

import pytest
import yaml
from click.testing import CliRunner

from moorage_cli.main import main
from moorage_objects.documents import Unreadable, documents
from tests.support import objects

FLEET = [
    objects.device_class(),
    objects.node("node-1", cpu="4"),
    objects.gpus("node-1", 4),
    objects.template(),
]
ITEMS = [
    *FLEET,
    objects.pod("a", "one-gpu", requests={"cpu": "3"}),
    objects.pod("b", requests={"cpu": "1.5"}),
]
CLEAN = yaml.safe_dump_all(ITEMS)


@pytest.fixture
def plan(tmp_path):
    def run(*contents, flags=()):
        for index, content in enumerate(contents):
            text = content if isinstance(content, str | bytes) else yaml.safe_dump_all(content)
            (tmp_path / f"{index}.yaml").write_bytes(
                text.encode() if isinstance(text, str) else text
            )
        result = CliRunner().invoke(
            main, ["plan", "-f", str(tmp_path), *flags], catch_exceptions=False
        )
        for file in tmp_path.iterdir():
            file.unlink()
        return result

    return run


def names(result, kind="Pod"):
    return [i["metadata"]["name"] for i in json.loads(result.stdout)["items"] if i["kind"] == kind]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        CLEAN.replace("\n", "\r"),
        "# é\n---\n---\n"
        + CLEAN.replace("---\n", "---\n# nothing\n...\n--- # next\n\ufeff")
        + "---\n",
        CLEAN.replace("'1.5'", "1.5").replace("'3'", "3").replace("'4'", "4e0"),
        CLEAN.replace(
            "  name: a\n", "  name: a\n  labels:\n  creationTimestamp: 2026-01-31T09:00:00Z\n"
        ),
        yaml.safe_dump(objects.as_list(objects.as_list(*ITEMS[:2]), *ITEMS[2:])),
        json.dumps(objects.as_list(*ITEMS), indent="\t").encode("utf-16"),
        json.dumps(ITEMS),
        "\n".join(map(json.dumps, ITEMS)),
        "\n---\n".join(map(json.dumps, ITEMS)),
    ],
    ids=lambda _: "",
)
def test_a_file_reads_like_a_clean_one_however_it_was_saved(plan, saved):
    clean, result = plan(CLEAN), plan(saved)
    assert "gpu-0" in clean.stdout
    assert (result.exit_code, result.stdout, result.stderr) == (1, clean.stdout, "")


def test_scalars_anchors_and_merges_are_read_as_kubectl_reads_them():
    text = """
    a: &a {x: no, y: 0644, on: 0000:10:00.0}
    b: {<<: *a, x: 2026-01-31, z: [1_000, 08, 0x1f, '1', ~]}
    """
    expected = {"x": "2026-01-31", "y": 420, "on": "0000:10:00.0", "z": [1000, 8, 31, "1", None]}
    ((_, value),) = documents(text.encode())
    assert (value["a"]["x"], value["b"]) == (False, expected)


BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40)
)


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (BOMB, "aliases unfold"),
        ("a: &a [*a]", "no anchor &a"),
        ("[" * 100_000, "nested more than 100"),
        ("a: " + "[" * 200 + "]" * 200, "nested more than 100"),
        ("a: " + "[" * 100_000, "nest"),
        (
            "kind: Pod\nkind: Node\n",
            "line 2, column 1: the key 'kind' appears twice; is a --- missing",
        ),
        ('{"a": 1, "a": 2}', "appears twice"),
        ("a:\n\tb: 1\n", "not tabs"),
        ("name: {{ .Values.name }}", "unrendered template"),
        ('{"a": [1, 2}', "line 1, column 12"),
        ("a: 1\n# é".encode("cp1252"), "line 2: not UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_is_refused_with_its_cause(data, complaint):
    with pytest.raises(Unreadable, match=complaint):
        list(documents(data if isinstance(data, bytes) else data.encode()))


def test_every_fault_is_named_with_its_file_document_and_field(plan):
    wrong = [objects.device_class(), objects.claim("c", count=-1)]
    result = plan(
        wrong, [objects.as_list(objects.pod("p", requests={"cpu": "two"}), {"kind": "Pod"})]
    )
    assert (result.exit_code, result.stdout) == (2, "")
    first, second, third = result.stderr.splitlines()
    assert (
        "0.yaml, document 2 (line 10), ResourceClaim c: spec.devices.requests[0].exactly.count"
        in first
    )
    assert (
        "items[0], Pod p: spec.containers[0].resources.requests[cpu]: expected a quantity" in second
    )
    assert third.endswith("1.yaml, document 1 (line 1), items[1]: apiVersion: Required value")


@pytest.mark.parametrize(
    ("content", "complaint"),
    [("# nothing\n", "0.yaml is empty"), ([objects.manifest("Pods", "p")], 'did you mean "Pod"?')],
)
def test_what_would_pass_for_an_empty_plan_is_refused(plan, content, complaint):
    result = plan(content)
    assert result.exit_code == 2
    assert complaint in result.stderr


def workload(kind, name, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": objects.pod("", "one-gpu")["spec"]}
    version = "batch/v1" if kind == "Job" else "apps/v1"
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"template": template, **spec},
    }


def test_workloads_are_expanded_in_file_order_and_other_kinds_are_named(plan):
    result = plan(
        [
            workload("Deployment", "web", replicas=2),
            objects.pod("single"),
            workload("StatefulSet", "db", ordinals={"start": 5}),
            workload("Job", "batch", parallelism=9, completions=2),
            workload("Job", "done") | {"status": {"succeeded": 1}},
            objects.manifest("Service", "web"),
        ],
        FLEET,
        flags=["-o", "json"],
    )
    assert names(result) == ["web-0", "web-1", "single", "db-5", "batch-0", "batch-1"]
    assert result.exit_code == 1
    assert "skipped 1 Service (v1)" in result.stderr


def test_a_dumped_deployment_counts_the_pods_that_it_has(plan):
    running = objects.pod("web-5d9f-x", nodeName="node-1") | {"status": {"phase": "Running"}}
    running["metadata"]["ownerReferences"] = [
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d9f"}
    ]
    result = plan(
        [*FLEET, workload("Deployment", "web", replicas=2), running], flags=["-o", "json"]
    )
    assert names(result) == ["web-5d9f-x", "web-0"]


def test_a_dump_keeps_its_allocations(plan):
    first = plan([*FLEET, *(objects.pod(name, "one-gpu") for name in "abc")], flags=["-o", "yaml"])
    newcomers = [objects.pod(name, "one-gpu") for name in "yz"]
    second = plan(newcomers, first.stdout, FLEET, flags=["-o", "json"])
    before, after = (yaml.safe_load(result.stdout)["items"] for result in (first, second))
    claims = [
        [each for each in items if each["kind"] == "ResourceClaim"] for items in (before, after)
    ]
    assert [each["status"] for each in claims[1][:3]] == [each["status"] for each in claims[0]]
    assert objects.held(claims[1]) == [("node-1", f"gpu-{index}") for index in range(4)]
    assert second.exit_code == 1


def test_admin_access_needs_the_label_only_on_a_namespace_that_a_file_defines(plan):
    claim = objects.claim("watcher", namespace="ops")
    claim["spec"]["devices"]["requests"][0]["exactly"]["adminAccess"] = True
    assert plan([claim]).exit_code == 0
    assert "adminAccess: Forbidden" in plan([claim, objects.manifest("Namespace", "ops")]).stderr


def test_a_kustomization_is_skipped_with_the_way_to_apply_it(plan, tmp_path):
    (tmp_path / "kustomization.yaml").write_text("resources: [0.yaml]\n")
    result = plan(FLEET)
    assert (result.exit_code, "kubectl kustomize" in result.stderr) == (0, True)
    (tmp_path / "kustomization.yaml").write_text("patches: [{path: 1.yaml}]\n")
    result = plan(FLEET, "- {op: remove, path: /spec}\n")
    assert (result.exit_code, "kubectl kustomize" in result.stderr) == (2, True)


@pytest.mark.parametrize("kind", ["LIST", "list"])
def test_a_list_is_one_in_any_case(plan, kind):
    assert plan([objects.as_list(*ITEMS) | {"kind": kind}]).stdout == plan(CLEAN).stdout


@pytest.mark.parametrize(
    ("right", "wrong"), [("apiVersion", "apiversion"), ("kind", "Kind"), ("items", "Items")]
)
def test_a_misspelt_first_field_is_pointed_out(plan, right, wrong):
    result = plan(yaml.safe_dump(objects.as_list(*ITEMS)).replace(f"{right}:", f"{wrong}:"))
    assert (result.exit_code, f'write "{right}" for "{wrong}"' in result.stderr) == (2, True)


def test_a_no_break_space_is_named_wherever_it_breaks_a_line():
    lines = CLEAN.splitlines()
    for number, line in enumerate(lines):
        typed = {line.replace(": ", ":\xa0", 1), line.replace(":", "\xa0:", 1)}
        typed |= {line.replace(" ", "\xa0", 1), line + "\xa0" * line.endswith(":")}
        for broken in typed - {line}:
            text = "\n".join([*lines[:number], broken, *lines[number + 1 :]])
            with pytest.raises(Unreadable, match=rf"line {number + 1}, .*no-break space"):
                list(documents(text.encode()))


def test_a_no_break_space_in_a_value_is_text():
    text = "a: 10\xa0GB\nb: Note:\xa0x\n'c\xa0': |\n  d:\xa0e\n"
    read = {"a": "10\xa0GB", "b": "Note:\xa0x", "c\xa0": "d:\xa0e\n"}
    assert list(documents(text.encode())) == [(1, read)]
