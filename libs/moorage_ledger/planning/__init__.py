"""Questions about a fleet, answered by the same core that schedules it. Nothing here is recorded.

plan       `plan -f`: loads manifests, and gives each pod its turn
standing   loads a fleet as it stands, in which no pod has a turn
trial      tries commands on such a fleet, and takes them back
question   `plan --on`: whether some pods fit, with nodes lost or added, or with moves
copies     more nodes like one, and more copies of a question
jobs       waiting pods, and running ones as they would be after a restart, ready to be placed
moves      which running pods to restart elsewhere, so that others fit
audit      all that `audit` says, as the values of `report`
inventory  devices by class, team and label: in all, free and usable
alignment  how close a running pod's devices are, and how close they could be
advice     the few moves that gain the most
"""
