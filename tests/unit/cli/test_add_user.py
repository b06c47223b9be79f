"""`moorage add-user` on a data folder, where no server runs."""

import pytest
import yaml

from moorage_claim_api.credentials import Credentials
from tests.support.ledgers import moorage

OLD = "{name: old, role: viewer}"


@pytest.fixture
def data(tmp_path):
    (tmp_path / "kubeconfig").write_bytes(Credentials.kept_in(tmp_path).kubeconfig("https://h:1"))
    return tmp_path


def added(data, *words):
    return yaml.safe_load((data / moorage("add-user", "--data", data, *words).strip()).read_text())


@pytest.mark.parametrize(
    ("before", "keeps_comments"),
    [
        ("# ours", True),
        (f"# ours\nusers:\n- {OLD}", True),
        ("users: # ours\n\n    # first\n    - name: old\n      role: viewer\n", True),
        ("nodeTokens: {issuer: i, audience: a, serviceAccount: n/s} # ours\n", True),
        (f"{{users: [{OLD}]}}", False),
        ("users: []", False),
    ],
)
def test_the_file_keeps_what_it_had(data, before, keeps_comments):
    (file := data / "access.yaml").write_text(before)
    config = added(data, "ann", "-n", "b", "-n", "a")
    token, old = config["users"][0]["user"]["token"], yaml.safe_load(before) or {}
    entry = {"name": "ann", "role": "tenant", "namespaces": ["b", "a"], "token": token}
    assert yaml.safe_load(file.read_text()) == old | {"users": [entry, *old.get("users", ())]}
    assert ("# ours" in file.read_text()) == keeps_comments
    assert config["contexts"][0]["context"]["namespace"] == "b"
    assert config["clusters"][0]["cluster"]["server"] == "https://h:1"
    assert {path.stat().st_mode & 0o77 for path in (file, data / "users/ann.kubeconfig")} == {0}


def test_adding_a_user_again_only_writes_its_kubeconfig(data):
    first, before = added(data, "ann", "-n", "a"), (data / "access.yaml").read_text()
    again = added(data, "ann", "-n", "a", "--server", "https://other:2")
    assert again["users"] == first["users"]
    assert again["clusters"][0]["cluster"]["server"] == "https://other:2"
    assert (data / "access.yaml").read_text() == before


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("ann", "needs a namespace"),
        ("ann --role viewer -n a", "only a tenant"),
        ("ann -n a,b", "cannot name a namespace"),
        ("a/b -n a", "a name is"),
        ("admin --role admin", "is taken"),
        ("old --role admin", "other rights"),
        ("ann -n a --server http://h", "--server must be"),
    ],
)
def test_bad_input_changes_nothing(data, words, says):
    (file := data / "access.yaml").write_text(before := f"users: [{OLD}]")
    assert says in moorage("add-user", "--data", data, *words.split(), status=2)
    assert file.read_text() == before


def test_it_needs_a_cell_with_a_sound_file(data):
    words = "add-user", "ann", "-n", "a", "--data"
    (data / "empty").mkdir()
    assert "no cell has run" in moorage(*words, data / "empty", status=2)
    (data / "access.yaml").write_text("users: [")
    assert "access.yaml: not YAML" in moorage(*words, data, status=2)
    (data / "kubeconfig").unlink()
    assert "give --server" in moorage(*words, data, status=2)
