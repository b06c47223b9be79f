"""A cluster of one node whose pods can reach kube-apiserver. For use inside the sandbox only."""

import ipaddress
import json
import select
import socket
import socketserver
import threading
from contextlib import ExitStack, contextmanager, suppress

from cryptography import x509

from tests.deploy import programs
from tests.e2e import node
from tests.e2e.programs import busybox
from tests.e2e.sandbox import ADDRESS
from tests.infra import kubernetes
from tests.infra.control_plane import CONTROLLERS, Authority, ControlPlane

KUBERNETES_SERVICE = "10.96.0.1"
_WORKLOAD_CONTROLLERS = """daemonset deployment disruption endpointslice replicaset serviceaccount
    root-ca-certificate-publisher""".split()


class NodeAuthority(Authority):
    """Its certificates also hold for the addresses at which pods reach the node."""

    def _sign(self, subject, key, extension):
        if isinstance(extension, x509.SubjectAlternativeName):
            addresses = map(ipaddress.ip_address, (KUBERNETES_SERVICE, ADDRESS))
            extension = x509.SubjectAlternativeName([*extension, *map(x509.IPAddress, addresses)])
        return super()._sign(subject, key, extension)


class _Plane(ControlPlane):
    """Its pods get service-account tokens, and trust it at its Service's address."""

    def __init__(self):
        super().__init__(kubernetes.switching_on("DRAConsumableCapacity"))
        self.authority = NodeAuthority()

    def _component(self, name, flags, *rest):
        flags = [flag.replace("plugins=ServiceAccount,", "plugins=") for flag in flags]
        return super()._component(name, flags, *rest)


@contextmanager
def running(folder):
    """Yields the control plane and containerd."""
    with ExitStack() as stack:
        plane = stack.enter_context(_Plane())
        controllers = [f"{name}-controller" for name in _WORKLOAD_CONTROLLERS]
        plane.start_controller_manager([*CONTROLLERS, *controllers])
        plane.start_scheduler()
        programs.run(busybox(), "ip", "addr", "add", f"{KUBERNETES_SERVICE}/32", "dev", "lo")
        stack.enter_context(
            forwarding((KUBERNETES_SERVICE, 443), lambda: ("127.0.0.1", plane.port))
        )
        containerd = node.Containerd(folder)
        [bridge] = node.POD_NETWORK["plugins"]
        routed = node.POD_NETWORK | {"plugins": [bridge | {"isDefaultGateway": True}]}
        (folder / "cni/pods.conflist").write_text(json.dumps(routed))
        stack.enter_context(containerd)
        containerd.build_image(node.PAUSE, ["/bin/sleep", "2147483647"])
        containerd.build_image(node.BUSYBOX)
        stack.enter_context(node.Kubelet(folder, plane, plane.feature_gates))
        yield plane, containerd


@contextmanager
def forwarding(address, target):
    """In place of kube-proxy. `target` gives the address for each new connection."""

    def forward(client, *_):
        with suppress(OSError, LookupError), socket.create_connection(target()) as server:
            while True:
                for source in select.select([client, server], [], [])[0]:
                    if not (data := source.recv(2**16)):
                        return
                    (server if source is client else client).sendall(data)

    with socketserver.ThreadingTCPServer(address, forward) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            proxy.shutdown()
