# All that the scheduler-extender does in a cluster. Bind it to the extender's user or service account.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: moorage-scheduler-extender
rules:
  # The mirror.
  - apiGroups: [""]
    resources: [namespaces, nodes, pods]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceclaims, resourceslices]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups]
    verbs: [get, list, watch]
  # Preemption.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # Binding, nominating a node, lifting a gate, and saying why a pod or a PodGroup waits.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaims/status]
    verbs: [patch, update]
  # From Kubernetes 1.36 on, writing a claim's allocation or its consumers takes this as well.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/binding]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods/binding, events]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods, pods/status]
    verbs: [patch]
  - apiGroups: [scheduling.k8s.io]
    resources: [podgroups/status]
    verbs: [patch]
  # Claims for extended resources, and the dry run that finds why a claim is not made.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [create, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [get]
  # Publishing for the node-agents, and the dry runs that find the feature gates.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [create]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [create, update, delete]
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [get, list, watch, create, update]
