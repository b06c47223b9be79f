# A made-up dump of a busy cluster, for the examples of `moorage audit` and `moorage plan --on`.
# Two racks have three nodes each. A node has eight GPUs: two on each PCIe root, and four on each
# NUMA node. The pods got their GPUs with no regard to that.
apiVersion: v1
kind: List
items:
- apiVersion: resource.k8s.io/v1
  kind: DeviceClass
  metadata: {name: gpu}
  spec: {selectors: [{cel: {expression: device.driver == "gpu.example.com"}}]}
- apiVersion: v1
  kind: Node
  metadata: {name: a-1, labels: {example.com/rack: a, kubernetes.io/hostname: a-1}}
  status: {capacity: {cpu: "96", memory: 1Ti, pods: "110"}}
- apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  metadata: {name: a-1}
  spec:
    driver: gpu.example.com
    nodeName: a-1
    pool: {name: a-1, generation: 1, resourceSliceCount: 1}
    devices: &gpus
    - {name: gpu-0, attributes: {numaNode: {int: 0}, pcieRoot: {string: "pci0000:00"}}}
    - {name: gpu-1, attributes: {numaNode: {int: 0}, pcieRoot: {string: "pci0000:00"}}}
    - {name: gpu-2, attributes: {numaNode: {int: 0}, pcieRoot: {string: "pci0000:40"}}}
    - {name: gpu-3, attributes: {numaNode: {int: 0}, pcieRoot: {string: "pci0000:40"}}}
    - {name: gpu-4, attributes: {numaNode: {int: 1}, pcieRoot: {string: "pci0000:80"}}}
    - {name: gpu-5, attributes: {numaNode: {int: 1}, pcieRoot: {string: "pci0000:80"}}}
    - {name: gpu-6, attributes: {numaNode: {int: 1}, pcieRoot: {string: "pci0000:c0"}}}
    - {name: gpu-7, attributes: {numaNode: {int: 1}, pcieRoot: {string: "pci0000:c0"}}}
- apiVersion: v1
  kind: Node
  metadata: {name: a-2, labels: {example.com/rack: a, kubernetes.io/hostname: a-2}}
  status: {capacity: {cpu: "96", memory: 1Ti, pods: "110"}}
- apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  metadata: {name: a-2}
  spec:
    driver: gpu.example.com
    nodeName: a-2
    pool: {name: a-2, generation: 1, resourceSliceCount: 1}
    devices: *gpus
- apiVersion: v1
  kind: Node
  metadata: {name: a-3, labels: {example.com/rack: a, kubernetes.io/hostname: a-3}}
  status: {capacity: {cpu: "96", memory: 1Ti, pods: "110"}}
- apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  metadata: {name: a-3}
  spec:
    driver: gpu.example.com
    nodeName: a-3
    pool: {name: a-3, generation: 1, resourceSliceCount: 1}
    devices: *gpus
- apiVersion: v1
  kind: Node
  metadata: {name: b-1, labels: {example.com/rack: b, kubernetes.io/hostname: b-1}}
  status: {capacity: {cpu: "96", memory: 1Ti, pods: "110"}}
- apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  metadata: {name: b-1}
  spec:
    driver: gpu.example.com
    nodeName: b-1
    pool: {name: b-1, generation: 1, resourceSliceCount: 1}
    devices: *gpus
- apiVersion: v1
  kind: Node
  metadata: {name: b-2, labels: {example.com/rack: b, kubernetes.io/hostname: b-2}}
  status: {capacity: {cpu: "96", memory: 1Ti, pods: "110"}}
- apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  metadata: {name: b-2}
  spec:
    driver: gpu.example.com
    nodeName: b-2
    pool: {name: b-2, generation: 1, resourceSliceCount: 1}
    devices: *gpus
- apiVersion: v1
  kind: Node
  metadata: {name: b-3, labels: {example.com/rack: b, kubernetes.io/hostname: b-3}}
  status: {capacity: {cpu: "96", memory: 1Ti, pods: "110"}}
- apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  metadata: {name: b-3}
  spec:
    driver: gpu.example.com
    nodeName: b-3
    pool: {name: b-3, generation: 1, resourceSliceCount: 1}
    devices: *gpus
- apiVersion: v1
  kind: Pod
  metadata:
    name: tune
    namespace: speech
    uid: pod-tune
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: tune, uid: job-tune, controller: true}]
  spec:
    nodeName: a-1
    resourceClaims: [{name: gpus, resourceClaimName: tune}]
    containers: [{name: main, image: example, resources: {claims: [{name: gpus}]}}]
  status: {phase: Running}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: tune, namespace: speech}
  spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu, count: 4}}]}}
  status:
    reservedFor: [{resource: pods, name: tune, uid: pod-tune}]
    allocation:
      nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [a-1]}]}]}
      devices:
        results:
        - {request: gpu, driver: gpu.example.com, pool: a-1, device: gpu-0}
        - {request: gpu, driver: gpu.example.com, pool: a-1, device: gpu-2}
        - {request: gpu, driver: gpu.example.com, pool: a-1, device: gpu-5}
        - {request: gpu, driver: gpu.example.com, pool: a-1, device: gpu-7}
- apiVersion: v1
  kind: Pod
  metadata:
    name: embed
    namespace: search
    uid: pod-embed
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: embed, uid: job-embed, controller: true}]
  spec:
    nodeName: a-1
    resourceClaims: [{name: gpus, resourceClaimName: embed}]
    containers: [{name: main, image: example, resources: {claims: [{name: gpus}]}}]
  status: {phase: Running}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: embed, namespace: search}
  spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu, count: 2}}]}}
  status:
    reservedFor: [{resource: pods, name: embed, uid: pod-embed}]
    allocation:
      nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [a-1]}]}]}
      devices:
        results:
        - {request: gpu, driver: gpu.example.com, pool: a-1, device: gpu-1}
        - {request: gpu, driver: gpu.example.com, pool: a-1, device: gpu-4}
- apiVersion: v1
  kind: Pod
  metadata:
    name: notebook
    namespace: vision
    uid: pod-notebook
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: notebook, uid: job-notebook, controller: true}]
  spec:
    nodeName: a-2
    resourceClaims: [{name: gpus, resourceClaimName: notebook}]
    containers: [{name: main, image: example, resources: {claims: [{name: gpus}]}}]
  status: {phase: Running}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: notebook, namespace: vision}
  spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu, count: 1}}]}}
  status:
    reservedFor: [{resource: pods, name: notebook, uid: pod-notebook}]
    allocation:
      nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [a-2]}]}]}
      devices:
        results:
        - {request: gpu, driver: gpu.example.com, pool: a-2, device: gpu-3}
- apiVersion: v1
  kind: Pod
  metadata:
    name: detect
    namespace: vision
    uid: pod-detect
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: detect, uid: job-detect, controller: true}]
  spec:
    nodeName: b-1
    resourceClaims: [{name: gpus, resourceClaimName: detect}]
    containers: [{name: main, image: example, resources: {claims: [{name: gpus}]}}]
  status: {phase: Running}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: detect, namespace: vision}
  spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu, count: 4}}]}}
  status:
    reservedFor: [{resource: pods, name: detect, uid: pod-detect}]
    allocation:
      nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [b-1]}]}]}
      devices:
        results:
        - {request: gpu, driver: gpu.example.com, pool: b-1, device: gpu-0}
        - {request: gpu, driver: gpu.example.com, pool: b-1, device: gpu-1}
        - {request: gpu, driver: gpu.example.com, pool: b-1, device: gpu-2}
        - {request: gpu, driver: gpu.example.com, pool: b-1, device: gpu-3}
- apiVersion: v1
  kind: Pod
  metadata:
    name: rank
    namespace: search
    uid: pod-rank
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: rank, uid: job-rank, controller: true}]
  spec:
    nodeName: b-2
    resourceClaims: [{name: gpus, resourceClaimName: rank}]
    containers: [{name: main, image: example, resources: {claims: [{name: gpus}]}}]
  status: {phase: Running}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: rank, namespace: search}
  spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu, count: 2}}]}}
  status:
    reservedFor: [{resource: pods, name: rank, uid: pod-rank}]
    allocation:
      nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [b-2]}]}]}
      devices:
        results:
        - {request: gpu, driver: gpu.example.com, pool: b-2, device: gpu-2}
        - {request: gpu, driver: gpu.example.com, pool: b-2, device: gpu-6}
- apiVersion: v1
  kind: Pod
  metadata:
    name: serve
    namespace: speech
    uid: pod-serve
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: serve, uid: job-serve, controller: true}]
  spec:
    nodeName: b-3
    resourceClaims: [{name: gpus, resourceClaimName: serve}]
    containers: [{name: main, image: example, resources: {claims: [{name: gpus}]}}]
  status: {phase: Running}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: serve, namespace: speech}
  spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu, count: 1}}]}}
  status:
    reservedFor: [{resource: pods, name: serve, uid: pod-serve}]
    allocation:
      nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [b-3]}]}]}
      devices:
        results:
        - {request: gpu, driver: gpu.example.com, pool: b-3, device: gpu-5}
- apiVersion: v1
  kind: Pod
  metadata:
    name: segment
    namespace: vision
    uid: pod-segment
    ownerReferences: [{apiVersion: batch/v1, kind: Job, name: segment, uid: job-segment, controller: true}]
  spec:
    nodeName: b-2
    resourceClaims: [{name: gpus, resourceClaimName: segment}]
    containers: [{name: main, image: example, resources: {claims: [{name: gpus}]}}]
  status: {phase: Running}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: segment, namespace: vision}
  spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu, count: 2}}]}}
  status:
    reservedFor: [{resource: pods, name: segment, uid: pod-segment}]
    allocation:
      nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [b-2]}]}]}
      devices:
        results:
        - {request: gpu, driver: gpu.example.com, pool: b-2, device: gpu-0}
        - {request: gpu, driver: gpu.example.com, pool: b-2, device: gpu-1}
