"""Domains that objects list as a tree of switches, where no label of the nodes gives them."""

from collections.abc import Collection, Iterable, Mapping

from moorage_schemas.gangs import Switch
from moorage_solver.pods.pod_selectors import Labels, meets, requirements_of

EVERYWHERE = "the cluster"  # the one domain above the highest tier


def domains_at(tier: int, switches: Mapping[str, Switch], nodes: Mapping[str, Labels]) -> Labels:
    """Return for each node the highest switch above it that is not above a tier, if it has one."""
    if all(each.tier < tier for each in switches.values()):
        return dict.fromkeys(nodes, EVERYWHERE)
    below: dict[str, set[str]] = {}
    found: dict[str, str] = {}
    for name, switch in sorted(switches.items(), key=lambda item: (item[1].tier, item[0])):
        if switch.tier > tier:
            break
        own = _named(nodes, switch.nodes, switch.node_patterns)
        for selector in map(requirements_of, switch.node_selectors):
            own.update(node for node, labels in nodes.items() if meets(labels, selector))
        own.update(
            *(below[each] for each in _named(below, switch.switches, switch.switch_patterns))
        )
        below[name] = own
        found |= dict.fromkeys(own, name)
    return found


def _named(known: Collection[str], names: Iterable[str], patterns: Iterable[str]) -> set[str]:
    found = {name for name in names if name in known}
    for pattern in patterns:
        import re2  # type: ignore[import-untyped]

        options = re2.Options()
        options.log_errors = False
        try:
            found.update(filter(re2.compile(pattern, options).search, known))
        except re2.error:
            continue  # as Volcano does
    return found
