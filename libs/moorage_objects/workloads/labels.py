"""The labels that controllers put on their pods, which rules about other pods may select."""

import uuid
from hashlib import sha1

import msgspec

from moorage_objects.dialects.jobset import JOBSET
from moorage_objects.dialects.lws import LWS
from moorage_schemas.meta import Json, ObjectMeta

BATCH = "batch.kubernetes.io/"
KUBEFLOW = "training.kubeflow.org/"
RAY = "ray.io/"
VOLCANO = "volcano.sh/"
COMPLETION_INDEX = f"{BATCH}job-completion-index"
POD_INDEX, POD_NAME = "apps.kubernetes.io/pod-index", "statefulset.kubernetes.io/pod-name"
TEMPLATE_HASH, REVISION_HASH = "pod-template-hash", "controller-revision-hash"
# Those that tell the pods of one workload from those of a copy under another name.
OF_ONE_WORKLOAD = frozenset(
    [
        *("job-name", "controller-uid", f"{BATCH}job-name", f"{BATCH}controller-uid"),
        *(f"{JOBSET}jobset-name", f"{JOBSET}jobset-uid", f"{JOBSET}job-key"),
        *(f"{LWS}name", f"{LWS}group-key", f"{LWS}subgroup-key"),
        *(f"{KUBEFLOW}job-name", f"{VOLCANO}job-name", f"{RAY}cluster", f"{RAY}identifier"),
        *(TEMPLATE_HASH, REVISION_HASH),
    ]
)
_LONGEST = 63


def of_job(namespace: str, name: str, uid: str = "") -> dict[str, str]:
    """Return the labels of every pod of a Job, in their old and their new spelling."""
    own = {"job-name": name, "controller-uid": uid or made_up_uid(namespace, name)}
    return own | {BATCH + key: value for key, value in own.items()}


def uid_of(metadata: ObjectMeta) -> str:
    """Return an object's uid, or one that stands in for it until it is made."""
    return metadata.uid or made_up_uid(metadata.namespace, metadata.name)


def made_up_uid(namespace: str, name: str) -> str:
    """Return a uid that is the same in every run."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"{namespace}/{name}"))


def key_of(outer: str, inner: str) -> str:
    """Return the hash by which JobSet and LeaderWorkerSet know a Job, a group or a subgroup."""
    return sha1(f"{outer}/{inner}".encode(), usedforsecurity=False).hexdigest()


def revision_of(name: str, template: Json | None) -> str:
    """Return a stand-in for the hash of a template, which differs with each edit."""
    return key_of(name, msgspec.json.encode(template).decode())[:10]


def shortened(value: str) -> str:
    """Return a name as the value of a label, which has a limit that the name may lack."""
    return value if len(value) <= _LONGEST else f"{value[:52]}-{key_of('', value)[:10]}"
