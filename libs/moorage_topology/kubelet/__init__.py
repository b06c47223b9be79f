"""Predicts what the kubelet's Topology, CPU, memory and device managers will do with a pod.

In reading order:
    state           a node's NUMA zones as those managers see them
    policy_options  the options that change their decisions
    needs           what of a pod they pin
    admission       whether they admit a pod, and in which zones
    _hints          the Topology Manager's choice of a set of NUMA nodes
    usage           what the kubelet reports to be in use, zone by zone
"""
