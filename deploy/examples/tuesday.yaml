# The demand behind the story in docs/how-to/debugging.md: notebooks, and then a training job.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: one-gpu}
spec:
  spec:
    devices:
      requests: [{name: gpu, exactly: {deviceClassName: gpu, count: 1}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: four-gpus}
spec:
  spec:
    devices:
      requests: [{name: gpu, exactly: {deviceClassName: gpu, count: 4}}]
---
apiVersion: v1
kind: Pod
metadata: {name: notebook-a}
spec:
  resourceClaims: [{name: gpus, resourceClaimTemplateName: one-gpu}]
  containers: [{name: main, image: example}]
---
apiVersion: v1
kind: Pod
metadata: {name: notebook-b}
spec:
  resourceClaims: [{name: gpus, resourceClaimTemplateName: one-gpu}]
  containers: [{name: main, image: example}]
---
apiVersion: v1
kind: Pod
metadata: {name: train}
spec:
  resourceClaims: [{name: gpus, resourceClaimTemplateName: four-gpus}]
  containers: [{name: main, image: example}]
