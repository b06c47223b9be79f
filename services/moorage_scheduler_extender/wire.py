"""The messages of kube-scheduler's extender protocol."""

from typing import Annotated

from msgspec import Meta, Raw, Struct, field

from moorage_schemas.meta import Json

_Name = Annotated[str, Meta(pattern=r"^[a-z0-9][-.a-z0-9]*$")]


class Message(Struct, rename="pascal", omit_defaults=True):
    pass


class Offer(Message):
    """The question of filter and prioritize."""

    pod: Json
    node_names: Raw = Raw(b"null")  # parsed only if they are needed


class Filtered(Message):
    node_names: list[str] | Raw
    failed_and_unresolvable_nodes: dict[str, str] = {}
    failed_nodes: dict[str, str] = {}


class Score(Message):
    host: str
    score: int


class BindCall(Message):
    pod_name: _Name
    pod_namespace: _Name
    node: _Name
    pod_uid: str = field(name="PodUID")


class Victim(Message):
    uid: str = field(name="UID")


class Victims(Message):
    pods: list[Victim] | None = None
    budget_violations: int = field(default=0, name="NumPDBViolations")


class PreemptCall(Message):
    pod: Json
    node_name_to_meta_victims: dict[str, Victims] | None = None


class Preempted(Message):
    node_name_to_meta_victims: dict[str, Victims]


class Outcome(Message):
    error: str = ""


class Unanswerable(Exception):
    """kube-scheduler is given an error, and tries the pod again after a pause."""


class NotReady(Unanswerable):
    def __init__(self, why: str | None) -> None:
        super().__init__(f"Moorage is not ready: {why}")
