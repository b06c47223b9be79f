"""The wording of every cause. `rendering` describes the braces.

Reword freely: no decision depends on it. Codes and the names of terms are stored, so keep those.
"""

SENTENCES = {
    # Pieces that fit anywhere.
    "words": "{text}",
    "said-earlier": "{details:lines}",
    "several": "{reasons:lines}",
    "and-also": "{reason}, and also {other}",
    "of-resource": "{resource}: {reason}",
    "one": "{count} {noun}",
    "many": "{count} {noun}s",
    "many-es": "{count} {noun}es",
    "amount": "{resource} {amount:quantity}",
    "of-request": "request {request}: {reason}",
    "of-requests": "{requests:request}: {reason}",
    "needs": "needs {count}",
    "needs-all": "needs all that match",
    "needs-and-has": "{needs}; has {has}",
    "needs-amount": "needs {needs:quantity}; has {free:quantity} free",
    "needs-count": "needs {needs}; has {free} free",
    # What rules a node out, as words that follow "3 nodes: ".
    "unknown-node": "there is no node {node}",
    "cordoned": "cordoned",
    "untolerated-taint": "untolerated taint {key}",
    "lacks-label": "no label {key}={value}, which the nodeSelector asks for",
    "node-affinity": "excluded by the pod's node affinity",
    "other-node-named": "not the node that the pod names",
    "not-offered": "not among the nodes that it may use",
    "out-of-reach": "out of reach of a claim that is already allocated",
    "lacks-feature": "no {feature}, which a claim that is already allocated needs",
    "node-held": "held for {nominee}",
    "host-port-taken": "host port {port}/{protocol} is taken",
    "anti-affinity": "its anti-affinity matches a pod in the same {key}",
    "others-anti-affinity": "a pod in the same {key} has anti-affinity against it",
    "pod-affinity": "its pod affinity matches no pod in the same {key}",
    "lacks-affinity-key": "no label {key}, which its pod affinity asks for",
    "lacks-spread-key": "no label {key}, over which it is to be spread",
    "spread": "it would spread its pods over {key} with a skew above {skew}",
    "not-enough": "not enough {resource}",
    "no-extended-resource": "no {resource}, by a device plugin or a DeviceClass",
    "pod-level-too-small": "the pod-level request for {resource} does not cover its devices",
    "devices-need": "its devices need {needs:quantity}; has {free:quantity} free",
    "claims-need": "its claims need {needs:quantity}; has {free:quantity} free",
    "no-qos-resource": "no QoS resource {resource}",
    "qos-is-pod-level": (
        "QoS resource {resource} is pod-level, so the pod must ask for it, not a container"
    ),
    "no-qos-class": "no class {name} of QoS resource {resource}",
    "qos-class-full": "not enough room in class {name} of QoS resource {resource}",
    "kubelet-policy": "the kubelet's {policy} policy would refuse it",
    "kubelet-whole-cores": "the kubelet's full-pcpus-only option would refuse it",
    "too-many-zones": "too many sets of its {zones} NUMA zones to predict the kubelet",
    "zone-held-by-claims": (
        "the kubelet would choose a NUMA zone whose {resource} is held by claims"
    ),
    "needs-in-zone": "needs {needs:quantity} on {zone}; has {free:quantity} free",
    # Why a node's devices do not do.
    "out-of-steps": "undecided: the search ran out of steps",
    "selector-fails": "a selector fails: {error}",
    "derived-attribute-fails": "the derived attribute {attribute} fails: {error}",
    "class-not-understood": "DeviceClass {name} has {fields:commas}, which Moorage does not know",
    "all-with-faulty-pool": "request {request} is for all devices, and a pool cannot be used",
    "claim-too-large": "a claim can hold at most {most} devices",
    "too-few-outside-pool": (
        "too few {device_class} devices match outside a pool that cannot be used"
    ),
    "none-match": "no {device_class} devices match",
    "too-few-match": "too few {device_class} devices match",
    "too-few-offer-capacity": "too few {device_class} devices offer the capacity asked for",
    "default-amounts": "{whose} default amounts",
    "capacity-allowed": "{needs} with {amounts:commas}; {able} of {matching} allow it",
    "devices-skip-operations": (
        "{device_class} devices skip node operations, and the node has no {feature}"
    ),
    "has-others": "{needs}; has {has} others",
    "devices-tainted": "{device_class} devices have untolerated taints",
    "taint-count": "{needs}; {tainted} of {able} have the taint {key}",
    "too-few-free": "too few {device_class} devices are free",
    "free-count": "{needs}; has {free} free of {able}{notes:run}",
    "free-shares": (
        "{needs} with {amounts:commas}; has {free} of {able} with that much left, and the next "
        "best has {left:commas}{notes:run}"
    ),
    "lack-counters": "; {count} lack shared counters",
    "lack-counters-or-group": (
        "; {count} lack shared counters or share no compatibility group with the devices in use"
    ),
    "also-tainted": "; {count} tainted",
    "no-alternative": "no alternative can be met",
    "alternatives": "{reasons:semicolons}",
    "alternative": "{request}: {reason} ({detail})",
    "constraints-on": "the constraints on {attributes}",
    "not-all-under": "the requests cannot all be met under {limits:ands}",
    "too-few-for": "too few devices are free for {requests:request}",
    "too-few-together": "too few devices are free for {requests:request} together",
    "totals": "needs {needs} in all; has {free} free{note}",
    "too-few-counters": ", but too few shared counters for that many",
    "too-few-counters-or-groups": (
        ", but too few shared counters for that many, or no compatibility group in common"
    ),
    "too-little-capacity": ", with too little capacity left for that many shares",
    "too-few-differ": "too few free devices differ in {attribute}",
    "values-needed": "needs {needs} different values of {attribute}; the free devices have {has}",
    "too-few-agree": "too few free devices agree on {attribute}",
    "not-with-other-requests": "{numbers}, but not together with the pod's other requests",
    "too-few-aligned": "too few free devices are on one {place}, as moorage.dev/align requires",
    "no-free-partition": "its GPUs fill no free fabric partition, as moorage.dev/align requires",
    "no-partitions": "no device is in a fabric partition, as moorage.dev/align requires",
    "not-with-all-devices": "not together with all of the pod's devices",
    "but": "{numbers}, but {reason}",
    "scattered": "needs {needs} on one {place}; has {has}",
    "count-of": "{count} {request}",
    "free-on": "{count} free, on {places}{unknown}",
    "free-for-request-on": "{count} {request} free, on {places}{unknown}",
    "with-none-known": " ({count} with none known)",
    # Why devices that somebody else chose do not do.
    "wrong-claim-count": "{claims} claims need devices, not {given}",
    "pool-unusable": "a pool cannot be used",
    "not-met-once": "request {request} must be met, and in one way only",
    "no-such-request": "there is no request {request}",
    "device-not-offered": "{device} is not on offer on the node",
    "device-does-not-match": "{device} does not match",
    "device-needs-feature": "{device} needs a node with the {feature}",
    "device-tainted": "{device} has an untolerated taint",
    "device-not-free": "{device} is not free",
    "device-error": "{device}: {error}",
    "device-misdescribed": "{device} has the wrong consumedCapacity, shareID or adminAccess",
    "wrong-device-count": "request {request} needs exactly {count} different devices",
    "invalid-together": (
        "together the devices break a constraint or the alignment, or exceed what is free"
    ),
    "selector-excludes-node": "an allocation's nodeSelector excludes the node",
    "on-node": "{node}: {reason}.",
    # Why no node fits.
    "no-nodes": "There are no nodes.",
    "no-node-fits": "No node fits.",
    "undecided": "Undecided: no node was found to fit, but not all could be ruled out.",
    "selector-ends-attempt": "A selector fails, so no node is considered.",
    "request-ends-attempt": "A request fails on some device, so no node is considered.",
    "nodes-missed": "{nodes:node}: {reason}.{details:indented}",
    "of-claims": "{claims:claim}, {reason}",
    "other-causes": "{nodes:node}: {causes:other cause}.",
    "pool-fault": "Pool {pool} {fault}.",
    "held-by": "Held by {holders}.",
    "holder": "{holder} ({devices:few})",
    "other-holders": "others",
    "zones-together": "Its {zones} NUMA zones together have {free:commas} free.",
    "capacity-as-written": "Capacity names match as written: ask for {published}, not {asked}.",
    "closest": "; the closest is {name}",
    "no-such-attribute": "No device has the attribute {name}{hint}.",
    "no-such-capacity": "No device has the capacity {name}{hint}.",
    "no-such-driver": "No device has the driver name {name}{hint}.",
    "qos-resource-nowhere": "No node offers the QoS resource {resource}{hint}.",
    "qos-class-nowhere": "No node offers the class {name} of {resource}{hint}.",
    "wrong-places": (
        "The fleet has {free} {device_class} devices free, which would be enough, but in the "
        "wrong places: {why}."
    ),
    "no-node-has": "no node has {count} free",
    "too-few-sets": "they make {sets:set} of {count} on one node, and it needs {needs}",
    "confined-to-node": (
        "Claim {claim} is allocated on {node}, and no pod uses it. The pod can go elsewhere once "
        "that allocation is cleared."
    ),
    "confined-to-some": (
        "Claim {claim} is allocated for some nodes only, and no pod uses it. The pod can go "
        "elsewhere once that allocation is cleared."
    ),
    # Why no node could help.
    "bad-annotation": "The annotation {name} is {value}, not one of {choices:commas}.",
    "too-many": "Its spec.{field} has {found} {items}, and Moorage takes at most {most}.",
    "bad-qos-request": "Its {field} is {value}: {fault}.",
    "claim-not-understood": "One of its claims has {fields:commas}, which Moorage does not know.",
    "mode-not-understood": (
        "Request {request} has the allocationMode {mode}, which Moorage does not know."
    ),
    "no-class-for-request": "Request {request}: there is no DeviceClass {name}.{hint}",
    "no-class-for-resource": "Resource {resource}: there is no DeviceClass {name}.{hint}",
    "closest-class": " The closest is {name}.",
    "claim-not-shareable": (
        "Claim {claim} holds {resource} of its node for another pod, and cannot be shared."
    ),
    "pod-level-exceeded": "Its pod-level request for {resource} does not cover its devices.",
    "quota-forbids": "ResourceQuota {quota} does not allow {what}. It allows {allowed:commas}.",
    "quota-exceeded": "It would exceed ResourceQuota {quota}: {what}. {details:spaces}",
    "qos-class": "class {name} of QoS resource {resource}",
    "quota-use": "It asks for {asked}, and the namespace uses {used} of {limit}.",
    "quota-use-at-least": "It asks for at least {asked}, and the namespace uses {used} of {limit}.",
    "quota-amounts": (
        "It asks for {asked:quantity}, and the namespace uses {used:quantity} of {limit:quantity}."
    ),
    "gated": "It has scheduling gates: {gates:commas}.",
    "missing": "There is no {what}.",
    "claim-not-made": "Its claim {entry} has yet to be made from its template.",
    "claim-refused": "Its claim {entry} cannot be made: {error}.",
    "claim-being-deallocated": "{claim} is being deallocated, so that the pod can go elsewhere.",
    "claim-name-too-long": "Its claim {entry} cannot be made: {name} is too long for a name.",
    "claim-name-taken": (
        "Its claim {entry} cannot be made: {claim} exists, and was not made for this pod."
    ),
    "claim-deleted": "{claim} is being deleted.",
    "claim-full": "{claim} has {consumers} consumers, which is the most that a claim can have.",
    "claim-lost-hardware": "{claim} has lost hardware: {what}.",
    "claim-must-be-released": "{claim} must first be released: {reason}.",
    "claim-too-shared": "{claim} can serve {most} pods, unless it is a PodGroup's.",
    "managed-claim-in-gang": (
        "{claim} is allocated by its driver, which cannot do so for a whole gang at once."
    ),
    "cannot-be-placed": "It cannot be placed: {error}.",
    # Queues.
    "queue": "queue {name}",
    "no-queue": "the pods of no queue",
    "no-such-queue": "There is no Queue {queue}, which its label moorage.dev/queue names.",
    "queue-not-open": "Queue {queue} does not list the namespace {namespace}.",
    "queue-limit": "It would exceed the limit of queue {queue}: {what}. {details:spaces}",
    "queue-use": (
        "It asks for {asked:quantity}, and the queue uses {used:quantity} of {limit:quantity}."
    ),
    "waits-for-share": "It waits for the share of {queue}: {what}.",
    "share-use": (
        "It asks for {asked:quantity}, on top of {used:quantity} in use, and the share is "
        "{share:quantity}. It can borrow only what is idle."
    ),
    "waits-for-hardware": "It waits for hardware, not for the share of {queue}.",
    "share-not-back": (
        "It is within the share of {queue}, but what other queues hold cannot be taken back now: "
        "those pods are too young, too large, in the wrong places or still leaving."
    ),
    "gang-in-two-queues": "The {gang} has members in {queue} and in {other}.",
    "place-in-line": "It is number {place} of {of} in line for {queue}. No time can be promised.",
    "reclaimed": (
        "Evicted from {node}{together}, to make room for {preemptor}: it was borrowed, beyond the "
        "share of {queue}."
    ),
    "promised": (
        "{node} is held for it. By the deadlines of the pods in its way, {nominee} starts by "
        "{idle_until} at the latest, unless more urgent work comes. Until then its nodes take only "
        "pods that end in time."
    ),
    "deadline-exceeded": "It has run for its activeDeadlineSeconds, {seconds}.",
    # Gangs.
    "gang-incomplete": "The {gang} needs {size:pod}, and has {has}.",
    "gang-disagrees": "The members of {gang} disagree on {name}: {values}.",
    "gang-size-invalid": "The {gang} needs a moorage.dev/gang-size from 1 to {most}.",
    "gang-too-large": "The {gang} needs {size:pod}, and Moorage places at most {most} at once.",
    "gang-lacks-roles": "The {gang} has too few pods for its roles.",
    "role-incomplete": "In the {gang}, {role} lacks pods.",
    "role": "the role {name} of pod {pod}",
    "unnamed-role": "the role of pod {pod}",
    "role-has-no-room": (
        "{needs}. Among them, {role} needs room for {needed}{within}, and finds none{beside}."
    ),
    "role-has-no-label": (
        "{needs}. Among them, {role} needs room for {needed}{within}, and no node has that label."
    ),
    "followers-have-no-room": (
        "Its controller makes {pods:more pod} like it once it has a node, and there is no room for "
        "them all{within}."
    ),
    "within-one": " within one {key}",
    "beside-roles": " beside {roles:other role}",
    "group-not-read": "{what} was stored before Moorage read such objects. Apply it again.",
    "groups-too-deep": "The parents of {what} form a circle, or are more than {most} deep.",
    "not-honoured": "Moorage does not honour {markers}, and places the pod without that.",
    "gang-short": "The {gang} is below its minimum, and lets go if that lasts {seconds} s.",
    "gang-stayed-short": "Evicted from {node}: {gang} has been below its minimum for {seconds} s.",
    "gang-lacks": "The {gang} cannot do without pod {pod}:",
    "gang-does-not-fit": "{details:lines}",
    "gang-undecided": "{details:lines}",
    "gang-over-quota": "{details:lines}",
    "gang-over-limit": "{details:lines}",
    "not-ruled-out": "Undecided: no placement was found, but not all were ruled out.",
    "needs-room": "The {gang} needs room for {needed:pod}",
    "needs-spare-room": "The {gang} has its minimum. To grow it needs room for {needed:more pod}",
    "needs-more-room": "The {gang} needs room for {needed:more pod}",
    "room-for": "{needs}, and there is room for {fit}.",
    "roomiest-domain": "{needs} within one {key}, and {domain}, the roomiest, has room for {fit}.",
    "no-such-label": "{needs} within one {key}, and no node has that label.",
    "no-domain-has-room": "{needs} within one {key}, and none has room for any.",
    "for-member": "For pod {pod}:{details:indented}",
    "for-next-member": "If those were placed, then for pod {pod}:{details:indented}",
    "gang-being-bound": "It waits while other pods of {gang} are being bound.",
    "gang-let-go": "The {gang} has let go, and will be tried again: {failure}.",
    "no-node-for-member": "pod {pod} has no node beside the others",
    "gang-broken-up": "its gang is no longer complete",
    "group-placed": "Enough of its pods have been placed.",
    # Preemption, and nodes that are held.
    "preempted": (
        "Evicted from {node}{together}, to make room for {preemptor}: its priority is {priority},"
        " against {own_priority}."
    ),
    "budget-overdrawn": "No victims would do without overdrawing disruption budget {budget}.",
    "with-rest-of": ", with the rest of {gang}",
    "evicted-by-taint": "Evicted: {reason}.",
    "no-execute-taint": "device {device} has the NoExecute taint {key}",
    "preempting": "{node} is held for it, and it waits for {details:run} to leave.",
    "victims": "{victims}",
    "victims-and-more": "{victims:commas} and {more} more",
    "reserved": (
        "{node} is held for it: {nominee} would fit but for pods that came after it, so no more "
        "of those are let onto the nodes that it needs."
    ),
    "reserved-earlier": "{text}",
    "takes-held-devices": "It would take network-attached devices held for {nominee}.",
    "takes-held-quota": "It would take quota held for {nominee}.",
    "held-for-others": "Nodes are held for other pods of {nominee}.",
    "room-released": "{details:run}",
    "spared": "It stays: {nominee} has given up.",
    "eviction-refused": "{victim} cannot be evicted: {error}.",
    "nobody-evicted": "Nobody is evicted for it, since {reason}",
    "evicted-in-part": "{evicted} of {victims:pod} made way for it, but {reason}",
    "obstructed": "{details:lines}",
    # Binding conditions, and binds in a cluster.
    "binding-conditions": "{details:lines}",
    "awaits-devices": "Its devices are allocated on {node}, and it waits for {awaited:semicolons}.",
    "device-to-report": "device {device} of claim {claim} to report {conditions:commas}",
    "and-more": "and {count} more",
    "its-turn": "its turn",
    "device-reports": "device {device} of claim {claim} reports {condition}",
    "device-timed-out": (
        "device {device} of claim {claim} did not report {conditions:commas} within 10 minutes"
    ),
    "device-unpublished": "device {device} is no longer published",
    "node-gone": "node {node} is gone",
    "claim-released": "one of its claims has been released",
    "binding-failed": "Its devices were released, and it will be tried again: {details:run}.",
    "bind-undone": "Its bind was undone: {details:run}.",
    "fits-now": "It would fit now, by the rules that Moorage reads.",
    "fits-and-waits": (
        "It fits by the rules that Moorage reads, and {scheduler} has not placed it: "
        "`kubectl describe pod` may say why."
    ),
    "assignments-dropped": "Moorage now only observes, and keeps no place for it.",
    "next-in-line": "It fits, and is next in line.",
    "gang-next-in-line": "Its gang fits, and is next in line.",
    "not-reached": "Moorage has yet to give it its turn.",
    "waits-for-kube-scheduler": (
        "It waits for kube-scheduler, not for devices: `kubectl describe pod` says why."
    ),
    "vetoed": "kube-scheduler does not allow it on {node}, so it is being assigned again.",
    "allowed-nowhere": "kube-scheduler allows it on no node: `kubectl describe pod` says why.",
    "barred": "kube-scheduler's own rules keep it off {nodes:node} that would otherwise do.",
    "after-siblings": "It has a node, and comes after other pods of its gang.",
    "assigned-elsewhere": "It is assigned to {node}.",
    "lacks-gate": "It needs a share of a device, and the cluster lacks the feature gate {gate}.",
    "allocated-in-conflict": "Another scheduler allocated this claim, but {clashes:semicolons}.",
    "held-twice": "device {device} is also held by {holder}",
    "share-overdrawn": (
        "{name} of device {device} is overdrawn, {given:quantity} of {has:quantity}, together "
        "with {holders}"
    ),
    "counter-overdrawn": (
        "{name} of counter set {counter_set} is overdrawn, {given:quantity} of {has:quantity}, "
        "together with {holders}"
    ),
    "no-common-group": (
        "its devices on counter set {counter_set} share no compatibility group with those of "
        "{holders}"
    ),
    # Claims that their drivers allocate.
    "no-resource-class": "{claim} needs {resource_class}, which does not exist.",
    "immediate-unallocated": (
        "{claim} waits for driver {driver} (unallocated immediate resourceclaim)."
    ),
    "must-be-reallocated": "{claim} waits for driver {driver} (resourceclaim must be reallocated).",
    "claim-in-use": "{claim} cannot be shared, and {user} has it (resourceclaim in use).",
    "scheduling-taken": "{scheduling} belongs to another pod.",
    "claim-not-on-node": "claim {claim}: resourceclaim not available on the node",
    "class-excludes-node": "claim {claim}: excluded by resource class node filter",
    "driver-finds-unsuitable": "claim {claim}: driver {driver} finds it unsuitable",
    "nodes-such-as": "{nodes:node}, such as {example}: {reason}.",
    "names-another-node": "It names another node than {node}.",
    "awaits-allocation": "It is waiting for resource driver to allocate resource.{steps:below}",
    "driver-to-allocate": "Driver {driver} is to allocate claim {claim} on {node}.",
    "awaits-information": "It is waiting for resource driver to provide information.{steps:below}",
    "driver-to-judge": "Driver {driver} is to say which nodes suit claim {claim}.",
    # Why a pod went where it did.
    "placed-on-only-node": "Placed on {node}, the only node that fits.",
    "placed-as-required": "Placed on {node}, as the pod or its allocated claims require.",
    "placed-as-chosen": "Placed on {node}, with the devices that were chosen for it there.",
    "placed-by-policy": "Placed on {node}. {rivals} nodes fit; of them, it {policy}.",
    "placed-as-admitted": (
        "Placed on {node}. Of the nodes that were found to suit it best, it {policy}."
    ),
    "placed-by-claims-and-policy": (
        "Placed on {node}. {rivals} nodes fit; of those that serve its claims best, it {policy}."
    ),
    "placed-in-reach": "Placed on {node}, which its claims from {drivers:ands} can reach.",
    "placed-when-ready": "Placed on {node}, where its devices have met their binding conditions.",
    "alternatives-met": "The first alternatives that could be met: {requests}.",
    "alignment-unknown": "Its devices may not be aligned: not all of them say where they are.",
    "devices-span": "Its devices span {places}.",
    "devices-aligned": "Its devices are on one {place}.",
    "devices-aligned-on": "Its devices are on one {place} ({name}).",
    "gpus-linked": "All of its GPUs are linked directly.",
    "gpus-partly-linked": "Direct links join {linked} of the {pairs} pairs of its GPUs.",
    "gpus-not-linked": "Its GPUs have no direct link.",
    "gpus-paired": "Its NICs share a PCIe switch with {paired} of its {gpus}.",
    "partitions-filled": "Each claim's GPUs are exactly one fabric partition.",
    "partitions-not-filled": "A claim's GPUs fill no fabric partition, so preparing it may fail.",
    "not-settled": "The search ran out of steps, so a better choice may exist.",
    "claimed-cpu": "Its claims have CPU {cpus}.",
    "claimed-cpus": "Its claims have CPUs {cpus}.",
    "will-be-pinned": "The kubelet will pin it to {zones}.",
    "zones-may-differ": "Its zones may differ, since {caveat}.",
    "pod-has-classes": "The pod has {classes}.",
    "container-has-classes": "Container {container} has {classes}.",
    "class-of": "class {name} of {resource}",
    "placed-with-gang": "It was placed with {others:other pod} of {gang}{notes:run}.",
    "placed-as-member": "It was placed as one of {gang}{notes:run}.",
    "within-smallest": ", within {labels:ands}, the smallest that fits",
    "within-as-rest": ", within {labels:ands}, as the rest are",
    "none-preferred": ". No single {key} had room for them",
}

# In place of sentences that would give away more of another team's object than its name.
DISCREET = {"eviction-refused": "a pod of another team cannot be evicted."}

SUMMARIES = {
    **dict.fromkeys(
        ("no-node-fits", "undecided", "selector-ends-attempt", "request-ends-attempt"),
        "{reasons:semicolons}",
    ),
    "quota-exceeded": "exceeds ResourceQuota {quota}: {what}",
    "gang-incomplete": "gang has fewer than {size} pods",
    "gang-lacks": "gang lacks {pod}: {reason}",
    "gang-does-not-fit": "gang of {needed} does not fit",
    "gang-undecided": "undecided: gang of {needed} does not fit",
    "gang-over-quota": "gang exceeds ResourceQuota {quota}",
    "gang-over-limit": "gang exceeds the limit of queue {queue}",
    "preempting": "preempting on {node}",
    "reserved": "draining {node}",
    "promised": "draining {node}",
    "queue-limit": "exceeds the limit of queue {queue}: {what}",
    "waits-for-share": "over the share of {queue}: {what}",
    "said-earlier": "{summary}",
    "room-released": "room released",
    "obstructed": "{obstacle}",
    "binding-conditions": "binding conditions",
    "binding-failed": "binding failed",
    "bind-undone": "bind undone",
    "vetoed": "vetoed on {node}",
}
"""For the `cause` of a pod-waiting event, where the sentence without its details would not do."""
