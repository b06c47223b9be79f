"""A running cell for tests: its services as real processes, and kubectl to drive it."""

import json
import ssl
import subprocess
import sys
import urllib.error
import urllib.request
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.infra import kubernetes
from tests.infra.network import Host
from tests.infra.processes import Process, free_port, until

MOORAGE = [sys.executable, "-m", "moorage_cli"]


class Answer(NamedTuple):
    status: int
    body: object
    headers: object


class Cell:
    """Stops what it started when the `with` ends."""

    def __init__(self, folder, kafka=None, postgres=None, host=None):
        self.host = host or Host()
        self.folder = Path(folder)
        self.name = f"test-{uuid.uuid4().hex[:8]}"
        self.kafka, self.postgres = kafka, postgres
        self.data = self.folder / "data"
        self.kubeconfig = self.data / "kubeconfig"
        self.cdi = self.folder / "cdi"
        self.port = free_port()
        self._stack = ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self, *words):
        """Any `moorage` command, left running."""
        log = self.folder / f"{words[0]}-{uuid.uuid4().hex[:4]}.log"
        return self._stack.enter_context(Process([*self.host.launcher, *MOORAGE, *words], log))

    def up(self, *flags):
        stores = ["--kafka", self.kafka, "--postgres", self.postgres] if self.kafka else []
        return self._serving("up", "--cell", self.name, "--cdi-dir", self.cdi, *stores, *flags)

    def claim_api(self, *flags):
        stores = ["--kafka", self.kafka, "--postgres", self.postgres]
        return self._serving("claim-api", "--cell", self.name, *stores, *flags)

    def allocator(self, *flags):
        return self.start("allocator", "--cell", self.name, "--kafka", self.kafka, *flags)

    def apart(self, *claim_api_flags):
        """The allocator and claim-api as two processes."""
        allocator, api = self.allocator(), self.claim_api(*claim_api_flags)
        allocator.wait_for(
            lambda: self.http("GET", "/api/v1/namespaces/default").status == 200, "a leader"
        )
        return allocator, api

    def admit(self, users):
        """Let these users in, each with `token_of` its name. Call it before claim-api starts."""
        self.data.mkdir()
        users = [user | {"token": token_of(user["name"])} for user in users]
        (self.data / "access.yaml").write_text(json.dumps({"users": users}))

    def _serving(self, *words):
        self.kubeconfig.unlink(missing_ok=True)
        address = ["--host", self.host.address] if self.host.launcher else []
        process = self.start(*words, "--data", self.data, *address, "--port", self.port)
        process.wait_for(self.kubeconfig.exists, "the kubeconfig")
        return process

    def kubectl_command(self, *words):
        own = ["--kubeconfig", self.kubeconfig, "--cache-dir", self.folder / "kubectl"]
        return [str(word) for word in (kubernetes.program("kubectl"), *own, *words)]

    def kubectl(self, *words, stdin=None, check=True):
        """Its output, or with `check=False` the finished process. `stdin` may be an object."""
        text = stdin if isinstance(stdin, str | None) else json.dumps(stdin)
        done = subprocess.run(
            self.kubectl_command(*words), input=text, capture_output=True, text=True
        )
        if not check:
            return done
        assert done.returncode == 0, done.stderr
        return done.stdout

    def moorage(self, *words):
        """A command that talks to claim-api, run to its end."""
        command = [*MOORAGE, *map(str, words), "--kubeconfig", str(self.kubeconfig)]
        return subprocess.run(command, capture_output=True, text=True)

    @contextmanager
    def open(self, method, path, body=None, **headers):
        """A response to read as a stream. Header names take `_` for `-`."""
        given = {name.replace("_", "-"): value for name, value in headers.items()}
        token = (self.data / "token").read_text()
        usual = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        url = f"https://{self.host.address}:{self.port}{path}"
        request = urllib.request.Request(url, data, usual | given, method=method)
        context = ssl.create_default_context(cafile=self.data / "ca.crt")
        context.check_hostname = not self.host.launcher  # the certificate names only 127.0.0.1
        try:
            response = urllib.request.urlopen(request, context=context, timeout=60)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            yield response

    def http(self, method, path, body=None, **headers):
        with self.open(method, path, body, **headers) as response:
            is_json = response.headers.get_content_type() == "application/json"
            content = json.load(response) if is_json else response.read()
            return Answer(response.status, content, response.headers)

    def get(self, path):
        answer = self.http("GET", path)
        assert answer.status == 200, answer.body
        return answer.body

    def items(self, path):
        return self.get(path)["items"]

    def wait_until_placed(self, name, namespace="default"):
        def placed():
            pod = self.get(f"/api/v1/namespaces/{namespace}/pods/{name}")
            return scheduled(pod).get("status") == "True" and pod

        return until(placed, f"{name} to be placed")

    def wait_until_waiting(self, name, namespace="default"):
        """Gives the explanation."""

        def explanation():
            condition = scheduled(self.get(f"/api/v1/namespaces/{namespace}/pods/{name}"))
            return condition.get("status") == "False" and condition["message"]

        return until(explanation, f"{name} to wait")


def token_of(user):
    return f"the-token-of-{user}"


def scheduled(pod):
    conditions = pod["status"].get("conditions", ())
    return next((each for each in conditions if each["type"] == "PodScheduled"), {})
