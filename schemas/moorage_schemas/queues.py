"""Queue: one team's part of a shared fleet."""

from moorage_schemas.meta import Condition, Model, Object, Quantity, Timestamp
from moorage_schemas.quota import REQUESTS

GROUP = "moorage.dev"
QUEUE = "moorage.dev/queue"  # a pod's label, which chooses among the queues of its namespace
# On a pod: the queue that another project's marker names. It counts only if the pod may use it.
QUEUE_HINT = "moorage.dev/queue-hint"
CPU, MEMORY = f"{REQUESTS}cpu", f"{REQUESTS}memory"
MAX_WEIGHT = 1_000_000
MAX_DEPTH = 8


class QueueSpec(Model, frozen=True):
    """What a queue is due. The keys of its amounts are those of a ResourceQuota."""

    parent: str = ""
    namespaces: tuple[str, ...] = ()
    weight: int = 1
    guaranteed: dict[str, Quantity] = {}
    limit: dict[str, Quantity] = {}
    max_priority: int | None = None
    min_run_seconds: int = 0


class QueueStatus(Model, frozen=True):
    """Where a queue stands, together with the queues below it."""

    as_of: Timestamp = ""
    # Its spec's `guaranteed`, or its children's, and `limit`, under the keys that are used below.
    nominal: dict[str, Quantity] = {}
    limit: dict[str, Quantity] = {}
    guaranteed: dict[str, Quantity] = {}  # as far as it is wanted, and the fleet has it
    share: dict[str, Quantity] = {}
    used: dict[str, Quantity] = {}
    borrowed: dict[str, Quantity] = {}  # what it uses above its guarantee
    waiting: dict[str, Quantity] = {}
    past_use: dict[str, Quantity] = {}  # the average of `used`, in which older use counts less
    running_pods: int = 0
    waiting_pods: int = 0
    summary: dict[str, str] = {}  # the amounts above in a few words each, for a CRD's columns
    conditions: tuple[Condition, ...] = ()


class Queue(Object, frozen=True):
    """A team's guarantee, weight and limit."""

    spec: QueueSpec = QueueSpec()
    status: QueueStatus = QueueStatus()
