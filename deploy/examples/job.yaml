# A question for `moorage plan --on dump.yaml`: two pods with eight GPUs each, both or neither.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: eight-gpus}
spec:
  spec:
    devices:
      requests: [{name: gpu, exactly: {deviceClassName: gpu, count: 8}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: 2
  template:
    metadata:
      labels: {moorage.dev/gang: train}
      annotations: {moorage.dev/gang-size: "2"}
    spec:
      restartPolicy: Never
      resourceClaims: [{name: gpus, resourceClaimTemplateName: eight-gpus}]
      containers: [{name: main, image: example, resources: {claims: [{name: gpus}]}}]
