"""Pins containers to their claims' CPUs and memory, through the runtime's NRI socket."""

from moorage_node_agent.nri.pinning import Grant, PinningError, claim_variable
from moorage_node_agent.nri.plugin import Classes, NewContainer, Pinner

__all__ = ["Classes", "Grant", "NewContainer", "Pinner", "PinningError", "claim_variable"]
