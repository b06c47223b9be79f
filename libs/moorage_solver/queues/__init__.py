"""What each team's queue holds, wants and is due. Nothing here decides whose turn it is.

amounts   what a pod or a claim holds or asks for, in the resources that queues share
division  divides one total by weight, among claimants that each want only so much
tree      the accounts of the queues, with their guarantees, limits and shares
books     keeps those accounts in step with the cell's objects
"""
