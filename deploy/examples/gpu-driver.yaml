# A cell for the driver in docs/reference/drivers.md: a pod that asks it for two GPUs.
apiVersion: v1
kind: Node
metadata: {name: node-1}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gpuclaimparameters.gpu.resource.example.com}
spec:
  group: gpu.resource.example.com
  scope: Namespaced
  names: {kind: GpuClaimParameters, plural: gpuclaimparameters}
  versions: [{name: v1alpha1, served: true, storage: true}]
---
apiVersion: gpu.resource.example.com/v1alpha1
kind: GpuClaimParameters
metadata: {name: two}
spec: {count: 2}
---
apiVersion: resource.k8s.io/v1alpha1
kind: ResourceClass
metadata: {name: gpu.example.com}
driverName: gpu.resource.example.com
---
apiVersion: resource.k8s.io/v1alpha1
kind: ResourceClaim
metadata: {name: gpus}
spec:
  resourceClassName: gpu.example.com
  parametersRef: {apiGroup: gpu.resource.example.com, kind: GpuClaimParameters, name: two}
---
apiVersion: v1
kind: Pod
metadata: {name: p}
spec:
  resourceClaims: [{name: gpus, source: {resourceClaimName: gpus}}]
  containers: [{name: main, image: example, resources: {claims: [{name: gpus}]}}]
