"""The commands of the first release's extender, which chose nodes and victims itself.

They are decided so that its ledgers verify, and so that it works on while a cell is upgraded.

    gang_binds    a gang is bound in one decision
    reservations  nodes are held and opened again, and a pod is told why it waits
"""
