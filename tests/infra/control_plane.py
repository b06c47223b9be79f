"""A real Kubernetes control plane on loopback.

    with ControlPlane(kubernetes.switching_on("DRAConsumableCapacity")) as cluster:
        cluster.start_controller_manager()
        cluster.start_scheduler(config_file)
        ...  # talk to cluster.kubeconfig
        cluster.apiserver.kill()
        cluster.apiserver.start()

Entering starts etcd and kube-apiserver. `start()` on any part returns once that part is ready.
"""

import base64
import datetime
import http.client
import ipaddress
import json
import secrets
import signal
import ssl
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from tests.infra import kubernetes, tools
from tests.infra.processes import Process, free_port

CONTROLLERS = ("resourceclaim-controller", "garbage-collector-controller", "namespace-controller")
NO_LIMIT = 100_000
# The API version that a gate needs served, and the minor versions of Kubernetes in which it does.
_GATED_APIS = [
    ("DRADeviceTaints", "resource.k8s.io/v1alpha3", range(34, 35)),
    ("MutatingAdmissionPolicy", "admissionregistration.k8s.io/v1beta1", range(34, 36)),
    ("GenericWorkload", "scheduling.k8s.io/v1beta1", range(37, 100)),
    ("CompositePodGroup", "scheduling.k8s.io/v1alpha3", range(37, 100)),
]


def etcd_bin():
    return tools.conda("etcd=3") / "bin"


class Authority:
    """A certificate authority whose certificates serve both servers and clients."""

    def __init__(self):
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "moorage-test-ca")])
        self.pem = self._sign(self._name, self._key, x509.BasicConstraints(True, None))

    def issue(self, user, *groups):
        """A certificate and its key, as PEM. It is valid for loopback and for `kubernetes`."""
        key = ec.generate_private_key(ec.SECP256R1())
        name = [x509.NameAttribute(NameOID.COMMON_NAME, user)]
        name += [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
        hosts = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("kubernetes")]
        certificate = self._sign(x509.Name(name), key, x509.SubjectAlternativeName(hosts))
        return certificate, key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )

    def _sign(self, subject, key, extension):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), serial, now - day, now + 30 * day
        )
        signed = builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256())
        return signed.public_bytes(serialization.Encoding.PEM)


class Component(Process):
    """A process whose `start` waits until it is ready."""

    def __init__(self, command, log, ready, **options):
        # A graceful stop waits for open watches, and nothing here is worth saving.
        super().__init__(command, log, signal.SIGKILL, **options)
        self._ready = ready

    def start(self):
        super().start()
        self.wait_for(self._ready, f"{Path(self.command[0]).name} to be ready")
        return self

    def restart(self):
        self.stop()
        return self.start()


class ControlPlane:
    """`kubeconfig` is an admin's, with a certificate. `token` is an admin's too."""

    def __init__(self, feature_gates=None, apiserver_flags=()):
        self.feature_gates = feature_gates or {}
        gates = ",".join(f"{name}={str(on).lower()}" for name, on in self.feature_gates.items())
        self._gates = [f"--feature-gates={gates}"] if gates else []
        self._apiserver_flags = apiserver_flags
        self._stack = ExitStack()
        self.authority = Authority()
        self.token = secrets.token_hex(16)
        self.port = free_port()
        self.server = f"https://127.0.0.1:{self.port}"
        self.etcd = self.apiserver = self.controller_manager = self.scheduler = None

    def __enter__(self):
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="moorage-cluster-"))
            stack.callback(self._stop)
            self.folder = Path(folder)
            self.ca_file = self.folder / "ca.crt"
            self.ca_file.write_bytes(self.authority.pem)
            certificate, key = self.authority.issue("control-plane")
            (self.folder / "server.crt").write_bytes(certificate)
            (self.folder / "server.key").write_bytes(key)
            (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
            self.kubeconfig = self.kubeconfig_for("admin", "system:masters")
            self._start_etcd()
            self._start_apiserver()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def kubeconfig_for(self, user, *groups):
        """The path of a kubeconfig for this user, who may do only what RBAC allows."""
        authority, certificate, key = (
            base64.b64encode(pem).decode()
            for pem in (self.authority.pem, *self.authority.issue(user, *groups))
        )
        cluster = {"server": self.server, "certificate-authority-data": authority}
        credentials = {"client-certificate-data": certificate, "client-key-data": key}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": credentials}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        }
        path = self.folder / f"{user}.kubeconfig".replace(":", "-")
        path.write_text(yaml.safe_dump(config))
        return path

    def kubectl(self, *words, stdin=None):
        """What kubectl prints, as the admin."""
        command = [kubernetes.program("kubectl"), "--kubeconfig", self.kubeconfig]
        command += ["--cache-dir", self.folder / "kubectl-cache", *words]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"kubectl {words} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def start_controller_manager(self, controllers=CONTROLLERS):
        if self.controller_manager:
            self.controller_manager.stop()
        port = free_port()
        flags = [
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            "--leader-elect=false",
            f"--kube-api-qps={NO_LIMIT}",
            f"--kube-api-burst={NO_LIMIT}",
        ]
        self.controller_manager = self._component("kube-controller-manager", flags, port, "healthz")
        return self.controller_manager.start()

    def start_scheduler(self, config=None):
        """`config` is a KubeSchedulerConfiguration file, or None for the stock scheduler.

        A copy of it runs as the admin, with no client limit, and by default with no election.
        """
        if self.scheduler:
            self.scheduler.stop()
        settings = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
        } | (yaml.safe_load(Path(config).read_text()) if config else {})
        connection = {"kubeconfig": str(self.kubeconfig), "qps": NO_LIMIT, "burst": NO_LIMIT}
        settings["clientConnection"] = connection
        copy = self.folder / "scheduler.json"
        copy.write_text(json.dumps(settings))
        flags = [f"--config={copy}"]
        self.scheduler = self._component("kube-scheduler", flags, free_port(), "readyz")
        return self.scheduler.start()

    def _start_etcd(self):
        port = free_port()
        self.etcd_url, peers = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{free_port()}"
        command = [
            etcd_bin() / "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--heartbeat-interval=10",  # a lone member need not wait a second to elect itself
            "--election-timeout=100",
        ]

        def ready():
            return answers(http.client.HTTPConnection("127.0.0.1", port, timeout=5), "/health")

        self.etcd = Component(command, self.folder / "etcd.log", ready)
        self.etcd.start()

    def _start_apiserver(self):
        flags = [
            f"--etcd-servers={self.etcd_url}",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            f"--client-ca-file={self.ca_file}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=Node,RBAC",
            "--service-account-issuer=https://kubernetes",
            f"--service-account-key-file={self.folder / 'server.key'}",
            f"--service-account-signing-key-file={self.folder / 'server.key'}",
            # Both wait for controllers that do not run here.
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--kubelet-preferred-address-types=Hostname",
            "--allow-privileged",
        ]
        for gate, api, minors in _GATED_APIS:
            if self.feature_gates.get(gate) and kubernetes.minor() in minors:
                flags.append(f"--runtime-config={api}=true")
        flags += self._apiserver_flags
        self.apiserver = self._component("kube-apiserver", flags, self.port, "readyz")
        self.apiserver.start()

    def _component(self, name, flags, port, probe):
        command = [
            kubernetes.program(name),
            "--bind-address=127.0.0.1",
            f"--secure-port={port}",
            f"--tls-cert-file={self.folder / 'server.crt'}",
            f"--tls-private-key-file={self.folder / 'server.key'}",
            *self._gates,
            *flags,
        ]
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(self.ca_file)

        def ready():
            connection = http.client.HTTPSConnection("127.0.0.1", port, timeout=5, context=tls)
            return answers(connection, f"/{probe}")

        return Component(command, self.folder / f"{name}.log", ready)

    def _stop(self):
        for part in (self.scheduler, self.controller_manager, self.apiserver, self.etcd):
            if part:
                part.stop()


def answers(connection, path):
    """Whether a server answers a GET with 200."""
    try:
        with closing(connection):
            connection.request("GET", path)
            return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
