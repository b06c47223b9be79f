"""Another tenant's writes and the services' memory, while one tenant sends heavy inputs.

The cell is on Kafka and Postgres, has 1,000 nodes of 8 GPUs, and has a standby allocator.
"""

import os
import statistics
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.bench._usage import peak_mebibytes
from tests.bench.heavy import HOST
from tests.bench.production import cell_with_tenants
from tests.infra.cell import MOORAGE, token_of
from tests.support import objects

NODES = 1000
PODS = "/api/v1/namespaces/flood/pods"
RESOURCES = "/apis/resource.k8s.io/v1"


def call(cell, user, *request, **headers):
    return cell.http(*request, Authorization=f"Bearer {token_of(user)}", **headers)


def in_parallel(work, items):
    with ThreadPoolExecutor(8) as threads:
        return [answer.status for answer in threads.map(work, items)]


def add_fleet(cell):
    names = [f"node-{index}" for index in range(NODES)]
    for path, manifests in {
        "/api/v1/namespaces": [objects.manifest("Namespace", n) for n in ("flood", "quiet")],
        "/api/v1/nodes": [objects.node(name, {HOST: name}) for name in names],
        f"{RESOURCES}/resourceslices": [objects.gpus(name, 8) for name in names],
        f"{RESOURCES}/deviceclasses": [objects.device_class()],
        f"{RESOURCES}/namespaces/flood/resourceclaimtemplates": [
            objects.template("all", 8, "flood")
        ],
    }.items():
        assert set(in_parallel(partial(cell.http, "POST", path), manifests)) == {201}


def pinned_gang(cell, gang):
    def member(index):
        more = {"namespace": "flood", "nodeSelector": {HOST: f"node-{index}"}}
        return objects.member(f"{gang}-{index}", gang, NODES, "all", **more)

    create = partial(call, cell, "flood", "POST", PODS)
    assert set(in_parallel(create, map(member, range(NODES)))) == {201}


def placed_gang(cell):
    pinned_gang(cell, "first")
    cell.wait_until_placed("first-0", "flood")


def waiting_gang(cell):
    pinned_gang(cell, "second")
    cell.wait_until_waiting(f"second-{NODES - 1}", "flood")


def explanations(cell):
    path = "/moorage/v1/namespaces/flood/pods/second-0/explanation?timeout=20ms"
    in_parallel(partial(call, cell, "flood", "GET"), [path] * 400)
    assert call(cell, "flood", "GET", path.partition("?")[0]).status == 200


def long_list(cell):
    pod = objects.pod("long", claims=[f"c-{index}" for index in range(45_000)], namespace="flood")
    assert call(cell, "flood", "POST", PODS, pod).status == 422


def versions(cell, count):
    pod = objects.pod(name := f"large-{count}", namespace="flood")
    pod["spec"]["containers"][0]["args"] = ["x" * 2_900_000]
    first = call(cell, "flood", "POST", PODS, pod).body["metadata"]["resourceVersion"]
    for number in range(count):
        patch = {"metadata": {"labels": {"version": str(number)}}}
        merge = {"Content_Type": "application/merge-patch+json"}
        assert call(cell, "flood", "PATCH", f"{PODS}/{name}", patch, **merge).status == 200
    call(cell, "flood", "GET", f"/moorage/v1/history?kind=Pod&namespace=flood&name={name}")
    with cell.open("GET", f"{PODS}?watch=true&resourceVersion={first}&timeoutSeconds=1") as events:
        assert sum(1 for _ in events) >= count


def while_another_writes(cell, what, work):
    done, seconds, statuses = threading.Event(), [], []

    def write():
        body = objects.manifest("ConfigMap", "", generateName="m-")
        while not done.wait(0.03) or len(seconds) < 20:
            started = time.perf_counter()
            answer = call(cell, "quiet", "POST", "/api/v1/namespaces/quiet/configmaps", body)
            seconds.append(time.perf_counter() - started)
            statuses.append(answer.status)

    (writer := threading.Thread(target=write)).start()
    try:
        work(cell)
    finally:
        done.set()
        writer.join()
    p99 = statistics.quantiles(seconds, n=100, method="inclusive")[98]
    succeeded = f"{statuses.count(201)} of {len(statuses)} writes succeeded"
    print(f"{what}: {succeeded}, p99 {p99:.2f} s, slowest {max(seconds):.2f} s", flush=True)


def rebuild_mebibytes(cell):
    stores = "--kafka", cell.kafka, "--postgres", cell.postgres, "--cell", cell.name
    with subprocess.Popen([*MOORAGE, "rebuild", *stores], stderr=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1024


def main():
    with cell_with_tenants() as cell:
        leader, api = cell.apart()
        services = {"leader": leader, "standby": cell.allocator(), "claim-api": api}
        add_fleet(cell)
        while_another_writes(cell, "A gang of 1,000 pods that each name a host", placed_gang)
        while_another_writes(cell, "Another, which must wait", waiting_gang)
        while_another_writes(cell, "400 explanations for it, each given up", explanations)
        while_another_writes(cell, "A pod with 45,000 claims", long_list)
        for count in 15, 150:
            what = f"A 2.9 MB pod with {count} versions, its history and a watch"
            while_another_writes(cell, what, partial(versions, count=count))
            peaks = {name: peak_mebibytes(each) for name, each in services.items()}
            peaks["rebuild"] = rebuild_mebibytes(cell)
            print("  peak MiB:", ", ".join(f"{name} {peak:.0f}" for name, peak in peaks.items()))
        assert '"leading"' not in services["standby"].log.read_text()


if __name__ == "__main__":
    main()
