"""What all sides of Moorage share: Kubernetes kinds, commands and events.

In reading order:
    meta                         what every Kubernetes object has
    quantity                     Kubernetes quantities as exact integers
    core, resource, scheduling   the kinds of those API groups, as far as Moorage reads them
    volumes                      the part of a pod's spec that core leaves out
    pod_limits                   how long a pod's lists may be
    quota, nrt, managed, custom  quotas, NUMA topology, driver-managed claims, custom resources
    loose                        fields that are stored as they came, and read with care
    kinds                        the table of all kinds that a cell stores
    commands                     what is asked of the allocator
    events                       what the ledger records
    causes                       why something happened or did not, as values
    text, interning              small helpers for English and for saving memory
    _proto                       protobuf messages
"""
