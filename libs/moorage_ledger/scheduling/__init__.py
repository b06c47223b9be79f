"""What happens in a waiting pod's turn. `moorage_ledger.agenda` says whose turn it is.

    pod_turn            one pod: place it, or else preempt, or else say why it waits
    gang_turn           the same for a gang, all or none
    gang_terms          what a gang asks for, however it was declared
    gang_roles          its members, sorted into its roles
    followers           leaves room for members that are made only once their leader runs
    broken_gangs        lets go of a gang that stays below its minimum
    markers             names what other projects' markers ask for in vain
    pod_claims          finds or makes the pod's claims first
    placing             the one writer of placements
    binding_conditions  what drivers must report before a pod is placed
    stranding           frees an unused claim that keeps its pod from running
    precedence          who goes first, and who may evict whom
    shares              whether a request is within its queue's share
    reclaim             what it may then take back from other queues
    candidates          lists such pods, a few at first
    preemption          evicts, and holds the nodes
    over_quota          victims that make room in a quota or under a limit
    reservations        holds nodes for a starved gang or large pod, and says for how long
    nominations         what others owe to a pod or a gang for which nodes are held
    negotiation         agrees on a node with drivers that allocate their own claims
    waiting             records why a pod waits
    why_waiting         judges a waiting pod anew, for `moorage explain`
    lines               the lines in which the agenda keeps waiting pods
    due                 the turns that are due
    queue_order         which queue has the next turn
    review              wakes the pods that a change in other queues concerns
    cluster_terms       in a cluster: whether the allocator leads, and what the cluster lacks
    feedback            in a cluster: what kube-scheduler and kube-apiserver have refused a pod

Where a pod goes is asked of `moorage_solver.placer`, and the victims are chosen by
`moorage_solver.gangs.preemption`. In a cluster the turns are the same, and `cluster.turns` says
when one must wait.
"""
