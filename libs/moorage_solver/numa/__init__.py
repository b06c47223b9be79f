"""How a node's NUMA zones bear on a placement. Their accounts are kept in moorage_topology.

In reading order:
    admission  whether the kubelet will admit a pod, and what is left for Moorage's own driver
    split      spreads a request for CPUs and memory over several zones, as a last resort
"""
