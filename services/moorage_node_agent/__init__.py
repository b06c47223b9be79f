"""The service on each node: it reports the hardware, and enforces what was allocated.

In reading order:
    service           sends observations and heartbeats
    observer          follows sysfs, the kubelet's settings and the sources below
    discovery_client  a discovery service, in place of sysfs
    pod_resources     what the kubelet's pods hold
    qos, gpus         the QoS classes and the GPUs that are offered
    observation       a machine as the objects that are sent
    enforcement       prepares the claims for CPUs and memory
    nri, hook         pin containers, beside a kubelet and without one
    health            tells the kubelet what those claims have lost
    metrics           what it reports to Prometheus
"""
