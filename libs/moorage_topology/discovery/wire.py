"""The zone tree as gRPC messages. Importing this loads protobuf."""

from moorage_schemas._proto import discovery_pb2 as pb
from moorage_topology.zones import Cost, Resource, Tree, Zone

WATCH_TOPOLOGY = "/moorage.discovery.v1.ResourceDiscovery/WatchTopology"


def to_message(tree: Tree) -> pb.WatchTopologyResponse:
    """Return a zone tree as the message that a discovery service sends."""
    message = pb.WatchTopologyResponse()
    for zone in tree.zones:
        added = message.resource_topology.zones.add(
            name=zone.name, type=zone.type, parent=zone.parent, attributes=zone.attributes
        )
        for cost in zone.costs:
            added.costs.add(name=cost.name, value=cost.value)
        for resource in zone.resources:
            added.resources.add(name=resource.name, capacity=pb.Quantity(string=resource.capacity))
    return message


def from_message(message: pb.WatchTopologyResponse) -> Tree:
    """Return the zone tree in a discovery service's message."""
    zones = (
        Zone(
            zone.name,
            zone.type,
            zone.parent,
            tuple(Cost(cost.name, cost.value) for cost in zone.costs),
            dict(sorted(zone.attributes.items())),
            tuple(Resource(item.name, item.capacity.string) for item in zone.resources),
        )
        for zone in message.resource_topology.zones
    )
    return Tree(tuple(zones))
