"""What exists and who holds it. The ledger's `evolve` keeps it current, and nothing here judges.

fleet            the whole, and the one place where a changed object comes in
footprints       what one pod or claim takes
node_info        one node
domains          the nodes by the values of their labels
switches         domains that objects list, where no label gives them
neighbours       where the pods are that affinity, spread and host ports are about
attribute_index  the nodes by the strings of a device attribute
placed_pods      the pods on nodes, and the units in which they can be evicted
evictable        which of them a search may suppose to be gone
budgets          how many of them a PodDisruptionBudget allows to be evicted
quotas           holds pods to their namespaces' quotas and their queues' limits
quota_accounts   what one namespace holds, and may hold
supply           how much there is of each resource that queues share
taint_rules      DeviceTaintRules
compute_devices  which sorts of device take CPUs or memory
node_claims      what a pod's claims add to its requests
workload_mix     the shapes of pod seen so far, from which `pack` learns
usage            free and used devices, for people
overlay          the fleet as it would be: the one way to ask "what if?"
"""
