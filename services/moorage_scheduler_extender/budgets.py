"""Counts victims against their disruption budgets, which a dry run does only for one at a time."""

import logging
from collections.abc import Collection, Sequence

from moorage_client import Forbidden, Resource
from moorage_scheduler_extender.api import Api
from moorage_schemas.meta import Json, Key
from moorage_schemas.text import plural

_BUDGETS = Resource("policy/v1", "poddisruptionbudgets")
_PODS = Resource("v1", "pods")
_TERMS = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}

logger = logging.getLogger(__name__)


async def overdrawn(api: Api, namespace: str, victims: Sequence[Collection[Key]]) -> dict[Key, str]:
    """Return the pods for which no eviction is left, victims or not. Raises `ClientError`."""
    try:
        budgets = await _list(api, _BUDGETS, namespace)
    except Forbidden as error:
        logger.warning("cannot count victims against their budgets: %s", error)
        return {}
    refused: dict[Key, str] = {}
    for budget in budgets:
        selector = budget["spec"].get("selector")
        allowed = left = (budget.get("status") or {}).get("disruptionsAllowed", 0)
        if selector is None or allowed >= max(1, sum(map(len, victims))):
            continue
        pods = filter(_is_healthy, await _list(api, _PODS, namespace, _query(selector)))
        covered = {Key("Pod", namespace, pod["metadata"]["name"]) for pod in pods}
        name = budget["metadata"]["name"]
        why = f"its disruption budget {name} allows {plural(allowed, 'eviction')}"
        if not allowed:
            refused |= dict.fromkeys(covered, why)
        for unit in victims:
            if len(taken := covered.intersection(unit)) > left:
                refused |= dict.fromkeys(taken, why)
            else:
                left -= len(taken)
    return refused


async def _list(api: Api, resource: Resource, namespace: str, query: str = "") -> list[Json]:
    return await api.client.list(resource, namespace=namespace, label_selector=query or None)


def _query(selector: Json) -> str:
    labels = (f"{key}={value}" for key, value in (selector.get("matchLabels") or {}).items())
    terms = (
        _TERMS[each["operator"]].format(each["key"], ",".join(each.get("values") or ()))
        for each in selector.get("matchExpressions") or ()
    )
    return ",".join([*labels, *terms])


def _is_healthy(pod: Json) -> bool:
    """Tell whether a pod is ready and not being deleted. Only such pods use up a budget."""
    conditions = (pod.get("status") or {}).get("conditions") or ()
    is_ready = any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
    return is_ready and not pod["metadata"].get("deletionTimestamp")
