"""`moorage run`: a local command under a claim.

host         what the host offers in all, by which a claim is sized and checked
lease        the pod that stands for the command: made, renewed, watched, deleted
environment  what the claims give the command
visibility   the variables that show it its own GPUs and no others
command      starts the guard, and passes signals on
guard        a process of its own, which pins the command and outlives us to end it
"""
