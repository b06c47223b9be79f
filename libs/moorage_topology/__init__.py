"""What a machine is made of, and where on it the kubelet will put a pod.

In reading order:
    cpuset, pci  how sets of CPUs and PCI addresses are spelled
    zones        the zone tree, in which discovery describes a machine
    wiring       PCIe switches, and links between GPUs
    machine      what a zone tree says, checked and summed up
    nrt          NodeResourceTopology, in which a cell stores that
    layout       where things sit on a node, for the solver
    compute      Moorage's own driver, which offers each NUMA zone as a device
    picker       which of a zone's free CPUs a claim gets
    gpus         the GPUs that an agent offers where no vendor's driver does
    qos          the QoS classes that a pod asks for and that a node offers
    kubelet      predicts the kubelet's resource managers
    account      who holds what of one node's NUMA zones
    accounts     those accounts for all nodes
    discovery    reads a real machine. It alone does I/O, and nothing else here imports it
"""
