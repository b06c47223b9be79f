"""`moorage run`: a local command under a claim.

lease        the pod that stands for the command: made, renewed, watched, deleted
environment  what the claims give the command
command      starts the guard, and passes signals on
guard        a process of its own, which pins the command and outlives us to end it
"""
