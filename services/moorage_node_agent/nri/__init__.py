"""Pins containers to their claims' CPUs and memory, through the runtime's NRI socket.

In reading order:
    pinning     the rules for which container gets what
    plugin      applies them to the runtime's calls
    connection  registers with the runtime, and reconnects
    wire        NRI's protocol
"""

from moorage_node_agent.nri.pinning import Grant, PinningError, claim_variable
from moorage_node_agent.nri.plugin import Classes, NewContainer, Pinner

__all__ = ["Classes", "Grant", "NewContainer", "Pinner", "PinningError", "claim_variable"]
