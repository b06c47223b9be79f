"""Keeps a node's objects in line with what its agent reports.

In reading order:
    topology       an agent's report, or its silence, as changes to the node's objects
    zones          keeps a NodeResourceTopology's `available` amounts current
    lost_hardware  tells claims and pods that hardware which they hold has gone
    agents         which objects are an agent's, and when they are dropped
"""
