import traceback

import anyio
import pytest

from moorage_client import Client, ConfigError

CONFIG = """\
apiVersion: v1
kind: Config
current-context: one
preferences: {}
clusters:
- {name: one, cluster: {server: "https://127.0.0.1:1"}}
- {name: two, cluster: {server: "127.0.0.1:2", extensions: null}}
contexts:
- {name: one, context: {cluster: one, user: me}}
- {name: two, context: {cluster: two, namespace: team}}
users:
- name: me
  user:
    token: SECRET
"""
EXEC = "exec: {apiVersion: client.authentication.k8s.io/v1, command: %s}"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_contexts_choose_the_server_and_namespace(path, encoding, newline):
    path.write_text(f"---\n{CONFIG}---\n", encoding=encoding, newline=newline)
    one, two = Client(path), Client(path, context="two")
    assert (one.server, one.namespace) == ("https://127.0.0.1:1", "default")
    assert (two.server, two.namespace) == ("https://127.0.0.1:2", "team")


def test_the_first_file_to_set_a_context_wins(path, monkeypatch):
    path.write_text(CONFIG)
    (first := path.with_name("first")).write_text("current-context: two\nusers: null")
    monkeypatch.setenv("KUBECONFIG", f"{first}::{path}")
    assert Client().namespace == "team"


def test_an_empty_kubeconfig_does_not_fall_back_to_the_pods_account(monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    with pytest.raises(ConfigError, match="no current-context in /dev/null"):
        Client()


def assert_hides_the_secret(error):
    assert "SECRET" not in "".join(traceback.format_exception(error)) + repr(error)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("token: SECRET", "token: 'SECRET", "not valid YAML at line 15"),
        ("token: SECRET", "token: [SECRET]", r"Expected `str`.*users\[0\].user.token"),
        ("token: SECRET", 'token: "SECRET\\r\\nHost: x"', "cannot be sent in a header"),
        ("token: SECRET", "tokenFile: absent", "cannot read the token from .*/absent"),
        ("token: SECRET", 'client-key: "SECRET\\nKEY"', "cannot read the client-key"),
        ("token: SECRET", "client-key-data: SECRET!", "client-key-data is not base64"),
        ("token: SECRET", "client-key-data: SECRETAA", "not a matching"),
        ("token: SECRET", "auth-provider: {name: SECRET}", "auth-provider is not supported"),
        ("token: SECRET", "{username: me, password: SECRET}", "password is not supported"),
        ("https://", "https://me:SECRET@", "with no user"),
        ("https://", "ftp://", "must be a URL"),
        (':1"', ':1", certificate-authority-data: AAAA', "not a PEM certificate"),
        ("current-context: one", "current-context: three", "no context named 'three'"),
        ("user: me", "user: you", "no user named 'you'"),
        (CONFIG, "SECRET", "is not a kubeconfig"),
    ],
)
def test_a_fault_is_named_and_no_secret_is(path, old, new, message):
    path.write_text(CONFIG.replace(old, new))
    with pytest.raises(ConfigError, match=message) as raised:
        Client(path)
    assert_hides_the_secret(raised.value)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo SECRET; exit 3", "ended with status 3"),
        ("echo SECRET", "did not print an ExecCredential"),
        ("""echo '{"status": {}}'""", "neither a token nor a certificate"),
        (None, "cannot run the exec plugin"),
    ],
)
def test_a_failing_exec_plugin(path, script, message):
    path.write_text(CONFIG.replace("token: SECRET", EXEC % "./plugin"))
    if script:
        path.with_name("plugin").write_text(f"#!/bin/sh\n{script}\n")
        path.with_name("plugin").chmod(0o755)

    async def call():
        async with Client(path) as client:
            await client.request("GET", "/")

    with pytest.raises(ConfigError, match=message) as raised:
        anyio.run(call)
    assert_hides_the_secret(raised.value)
