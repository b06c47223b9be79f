"""Every change to a cluster's pods and claims, in one order, as etcd stored it.

A watch through kube-apiserver cannot go on after that has restarted, and has no order between
kinds. kube-apiserver must run with `APISERVER_FLAG`.
"""

import base64
import http.client
import json
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

APISERVER_FLAG = "--storage-media-type=application/json"
_KINDS = {"pods": "Pod", "resourceclaims": "ResourceClaim"}
_KEYS = {"key": b"/registry/pods/", "range_end": b"/registry/resourceclaims0"}


class EtcdWatch:
    """It reads on a thread while the `with` lasts."""

    def __init__(self, url):
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc)
        self._thread = threading.Thread(target=self._read)
        self.changes = []  # revision, kind, "NAMESPACE/NAME", the object or None once it is gone
        self._current = {kind: {} for kind in _KINDS.values()}

    def __enter__(self):
        request = {name: base64.b64encode(key).decode() for name, key in _KEYS.items()}
        body = json.dumps({"create_request": request | {"start_revision": 1}})
        self._connection.request("POST", "/v3/watch", body)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._connection.sock.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._connection.close()

    def current(self, kind):
        """Return the objects of a kind by "NAMESPACE/NAME"."""
        assert self._thread.is_alive(), "the watch of etcd has ended"
        return self._current[kind].copy()

    def _read(self):
        with suppress(OSError, http.client.HTTPException):
            for line in self._connection.getresponse():
                if not (result := json.loads(line).get("result")):
                    return  # etcd is stopping
                assert not result.get("canceled"), result
                for event in result.get("events", ()):
                    self._note(event["kv"])

    def _note(self, entry):
        _, _, plural, name = base64.b64decode(entry["key"]).decode().split("/", 3)
        if kind := _KINDS.get(plural):
            stored = json.loads(base64.b64decode(entry["value"])) if "value" in entry else None
            self.changes.append((int(entry["mod_revision"]), kind, name, stored))
            if stored:
                self._current[kind][name] = stored
            else:
                del self._current[kind][name]
