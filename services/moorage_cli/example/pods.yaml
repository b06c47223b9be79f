apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: one-gpu}
spec:
  spec:
    devices:
      requests:
      - {name: gpu, exactly: {deviceClassName: gpu}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: two-gpus-and-nic}
spec:
  spec:
    devices:
      requests:
      - {name: gpus, exactly: {deviceClassName: gpu, count: 2}}
      - {name: nic, exactly: {deviceClassName: nic}}
      constraints:
      - matchAttribute: resource.kubernetes.io/pcieRoot
---
apiVersion: v1
kind: Pod
metadata: {name: notebook}
spec:
  resourceClaims: [{name: devices, resourceClaimTemplateName: one-gpu}]
  containers: [{name: main, image: example, resources: {claims: [{name: devices}]}}]
---
apiVersion: v1
kind: Pod
metadata: {name: train-a}
spec:
  resourceClaims: [{name: devices, resourceClaimTemplateName: two-gpus-and-nic}]
  containers: [{name: main, image: example, resources: {claims: [{name: devices}]}}]
---
apiVersion: v1
kind: Pod
metadata: {name: train-b}
spec:
  resourceClaims: [{name: devices, resourceClaimTemplateName: two-gpus-and-nic}]
  containers: [{name: main, image: example, resources: {claims: [{name: devices}]}}]
---
apiVersion: v1
kind: Pod
metadata: {name: train-c}
spec:
  resourceClaims: [{name: devices, resourceClaimTemplateName: two-gpus-and-nic}]
  containers: [{name: main, image: example, resources: {claims: [{name: devices}]}}]
---
apiVersion: v1
kind: Pod
metadata: {name: train-d}
spec:
  resourceClaims: [{name: devices, resourceClaimTemplateName: two-gpus-and-nic}]
  containers: [{name: main, image: example, resources: {claims: [{name: devices}]}}]
