# Two of these pods have a choice of nodes, so kube-scheduler runs its Score plugins for them.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.example.com}
spec:
  selectors:
  - cel: {expression: device.driver == 'gpu.example.com'}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: gpu1}
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly: {deviceClassName: gpu.example.com, count: 1}
---
apiVersion: v1
kind: Node
metadata:
  name: n0
  labels: {kubernetes.io/hostname: n0, rack: r0, topology.kubernetes.io/zone: z0}
status:
  capacity: {cpu: '64', memory: 512Gi, pods: '110'}
  allocatable: {cpu: '64', memory: 512Gi, pods: '110'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: n0}
spec:
  driver: gpu.example.com
  nodeName: n0
  pool: {name: n0, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0}
  - {name: gpu-1}
  - {name: gpu-2}
  - {name: gpu-3}
---
apiVersion: v1
kind: Node
metadata:
  name: n1
  labels: {kubernetes.io/hostname: n1, rack: r0, topology.kubernetes.io/zone: z1}
status:
  capacity: {cpu: '64', memory: 512Gi, pods: '110'}
  allocatable: {cpu: '64', memory: 512Gi, pods: '110'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: n1}
spec:
  driver: gpu.example.com
  nodeName: n1
  pool: {name: n1, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0}
  - {name: gpu-1}
  - {name: gpu-2}
  - {name: gpu-3}
---
apiVersion: v1
kind: Pod
metadata: {name: claim}
spec:
  schedulerName: moorage
  containers:
  - {name: c, image: 'registry.k8s.io/pause:3.9'}
  resourceClaims:
  - {name: gpu, resourceClaimTemplateName: gpu1}
---
apiVersion: v1
kind: Pod
metadata: {name: no-claim}
spec:
  schedulerName: moorage
  containers:
  - {name: c, image: 'registry.k8s.io/pause:3.9'}
---
apiVersion: v1
kind: Pod
metadata:
  name: soft-spread
  labels: {app: x}
spec:
  schedulerName: moorage
  containers:
  - {name: c, image: 'registry.k8s.io/pause:3.9'}
  resourceClaims:
  - {name: gpu, resourceClaimTemplateName: gpu1}
  topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: topology.kubernetes.io/zone
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {app: x}
