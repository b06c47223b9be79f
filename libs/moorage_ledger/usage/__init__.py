"""Who has held devices and who has waited for them, and what is left now.

meter         follows pods and claims through a ledger, and adds up device-hours and waits
totals        those sums by namespace, queue or class
roster        which queue a pod is in, given only the Queues
availability  the devices and QoS classes of a fleet, in numbers that name no team
"""
