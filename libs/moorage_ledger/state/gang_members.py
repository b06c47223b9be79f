"""Who belongs to each gang, and what the members say of it."""

from collections import Counter

from moorage_schemas.core import Pod
from moorage_schemas.gangs import MEMBERSHIP
from moorage_schemas.meta import Key, Object
from moorage_schemas.scheduling import GANG_GRACE, GANG_PREFER, GANG_REQUIRE, GANG_SIZE
from moorage_solver.pods.standing import gang_of

POD_GROUP = "podGroupName"
_ANNOTATIONS = GANG_SIZE, GANG_REQUIRE, GANG_PREFER, GANG_GRACE, MEMBERSHIP


class GangMembers:
    """One gang's members. Those that have failed or are being deleted are none."""

    def __init__(self) -> None:
        self.waiting: dict[Key, Pod] = {}
        self.running: dict[Key, Pod] = {}
        self.succeeded: dict[Key, Pod] = {}
        # Each annotation, or `POD_GROUP`, with a value and with whether its pod waits.
        self.statements: Counter[tuple[str, str, bool]] = Counter()

    def said(self, name: str, *, only_waiting: bool = False) -> list[str]:
        """Return the values that the members which wait or run give for an annotation."""
        own = (each for each in self.statements if each[0] == name)
        return sorted({value for _, value, waits in own if waits or not only_waiting})

    def list_for(self, pod: Pod) -> dict[Key, Pod]:
        """Return where a pod in this phase is kept."""
        if pod.metadata.deletion_timestamp or pod.status.phase == "Failed":
            return {}
        return self.succeeded if pod.finished else self.running if pod.placed else self.waiting


def refile(gangs: dict[Key, GangMembers], key: Key, old: Object | None, new: Object | None) -> None:
    """Take one change to one pod into the index of gangs."""
    if isinstance(old, Pod) and (gang := gang_of(old)) and (members := gangs.get(gang)):
        members.list_for(old).pop(key, None)
        for statement in _statements(old):
            members.statements[statement] -= 1
            if not members.statements[statement]:
                del members.statements[statement]
        if not (members.waiting or members.running or members.succeeded):
            del gangs[gang]
    if isinstance(new, Pod) and (gang := gang_of(new)):
        members = gangs.get(gang) or GangMembers()
        members.list_for(new)[key] = new
        members.statements.update(_statements(new))
        if members.waiting or members.running or members.succeeded:
            gangs[gang] = members


def _statements(pod: Pod) -> list[tuple[str, str, bool]]:
    if pod.finished or pod.metadata.deletion_timestamp:
        return []
    notes, group = pod.metadata.annotations, pod.spec.scheduling_group
    said = [(name, notes[name]) for name in _ANNOTATIONS if name in notes]
    said += [(POD_GROUP, group.pod_group_name)] if group else []
    return [(name, value, pod.waiting) for name, value in said]
