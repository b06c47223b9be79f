# A pod with a claim for `moorage example-driver`.
apiVersion: resource.k8s.io/v1alpha1
kind: ResourceClass
metadata: {name: example}
driverName: test-driver.cdi.k8s.io
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {a: b}
---
apiVersion: resource.k8s.io/v1alpha1
kind: ResourceClaimTemplate
metadata: {name: example}
spec:
  spec:
    resourceClassName: example
    parametersRef: {kind: ConfigMap, name: settings}
---
apiVersion: v1
kind: Pod
metadata: {name: user}
spec:
  resourceClaims: [{name: resource, source: {resourceClaimTemplateName: example}}]
  containers: [{name: main, image: example, resources: {claims: [{name: resource}]}}]
