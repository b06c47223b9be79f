"""Reads a real machine. This is the only part of moorage_topology that does I/O.

In reading order:
    sysfs               the way in: sysfs and procfs as a zone tree
    _files              reads files that may be missing or garbled, and collects warnings
    _cpus, _numa, _pci  one part of sysfs each
    _kfd                AMD's GPUs, and the links between them
    nccl                switches and links from NCCL's topology file
    gpus                NVIDIA's and AMD's cards, as their runtimes name them
    offer               what the operator keeps back from workloads
    kubelet_files       the kubelet's configuration and state
    wire, server        the tree as gRPC messages, and a service that streams it
    drawing, slurm      the tree for people, and for slurm.conf
"""
