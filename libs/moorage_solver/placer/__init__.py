"""Where one pod goes. Start at `Placer.place`.

placer      reads the pod's demand, and asks the ranking for the best node
rankings    keeps the policies, node classes and rankings from one pod to the next
one_node    judges a demand on a node that is named
completion  makes a whole `Placement` of the chosen node and devices
allocation  writes one claim's `status.allocation`
why_there   explains a placement
why_not     explains why no node fits
"""
