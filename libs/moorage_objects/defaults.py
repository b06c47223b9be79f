"""The defaults that kube-apiserver fills in, where a client or the solver would miss them."""

from moorage_schemas.managed import DELAYED
from moorage_schemas.meta import Json
from moorage_schemas.scheduling import PREEMPT_LOWER


def set_defaults(kind: str, document: Json) -> None:
    """Fill in a document's defaults in place, and drop the metadata that is not kept."""
    metadata = document.setdefault("metadata", {})
    # Server-side apply is not served, and the ledger would keep these for ever.
    metadata.pop("managedFields", None)
    metadata.pop("selfLink", None)
    match kind:
        case "ResourceClaim":
            _claim_spec(document.setdefault("spec", {}))
        case "ResourceClaimTemplate":
            _claim_spec(document.setdefault("spec", {}).setdefault("spec", {}))
        case "ResourceSlice":
            document.setdefault("spec", {}).setdefault("pool", {}).setdefault("generation", 0)
        case "Pod":
            for entry in document.setdefault("spec", {}).get("resourceClaims", ()):
                entry |= entry.get("source", {}) | entry
        case "PodScheduling" | "Node" | "DeviceClass" | "DeviceTaintRule" | "ResourceQuota":
            document.setdefault("spec", {})
        case "PriorityClass":
            document.setdefault("value", 0)
            document["preemptionPolicy"] = document.get("preemptionPolicy") or PREEMPT_LOWER
        case "Event":
            document.setdefault("involvedObject", {})


def _claim_spec(spec: Json) -> None:
    if spec.keys() & {"resourceClassName", "parametersRef", "allocationMode"}:
        spec["allocationMode"] = spec.get("allocationMode") or DELAYED
        return
    for request in spec.setdefault("devices", {}).get("requests", ()):
        exact = [request["exactly"]] if "exactly" in request else []
        for ask in (*exact, *request.get("firstAvailable", ())):
            ask["allocationMode"] = ask.get("allocationMode") or "ExactCount"
            if ask["allocationMode"] == "ExactCount":
                ask["count"] = ask.get("count") or 1
            for toleration in ask.get("tolerations", ()):
                toleration["operator"] = toleration.get("operator") or "Equal"
