"""The devices that drivers publish, in the form that a search needs.

In reading order:
    pools        the devices and counters of a pool's newest generation
    taints       which devices a DeviceTaintRule reaches, and which taints keep a request off
    device_set   a node's devices in a fixed order, and what is in use of them
    locality     where each device sits, at each level, and what it is linked to
    links        how well a set of devices is connected
    topology     the devices in each place, with no names
    device_view  a node's devices as one kind of demand sees them, with no names
    prototypes   lets nodes that differ only in serial numbers share one view
    canonical    lets states that differ only in which of like devices are taken share one search
"""
