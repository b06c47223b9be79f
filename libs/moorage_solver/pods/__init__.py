"""What a pod asks for, read from the pod and its claims with no look at any node.

demand            all of it as one value, which pods of one shape share
requests          CPU, memory and the like, also while a pod is resized
extended          extended resources that a DeviceClass backs
node_allocatable  what devices take of their node's CPU and memory
qos               QoS classes
node_rules        node selectors, affinity and tolerations
neighbour_rules   pod affinity and anti-affinity, spread and host ports
pod_selectors     label selectors, as those rules use them
standing          a pod's priority, its gang, and the node that it has or awaits
deadlines         when a placed pod began, and when it will have ended
placement         the answers: `Placement` and `Unplaced`
"""
