{{- $own := .Values.admission | default dict }}
{{- if and (or $own.route $own.gate) (not (include "moorage.observes" .)) }}
{{- $name := printf "%s-%s" .Release.Namespace .Release.Name }}
{{- $ours := toJson (toString .Values.scheduler.name) }}
{{- $version := ternary "v1" "v1beta1" (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version) -}}
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata: {name: {{ quote $name }}}
spec:
  failurePolicy: Fail
  # A webhook may add the claims, or the request for a device.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote .Release.Namespace }}]}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  matchConditions:
    - name: has-no-node
      expression: object.spec.?nodeName.orValue("") == ""
    - name: is-for-moorage
      expression: >-
        object.spec.schedulerName == {{ $ours }}
        {{- if $own.route }} || object.spec.schedulerName == "default-scheduler"{{ end }}
    - name: takes-devices
      expression: >-
        {{- with $own.namespaces }}
        request.namespace in {{ toJson . }} ||
        {{- end }}
        has(object.spec.resourceClaims) ||
        has(object.spec.schedulingGroup) ||
        "moorage.dev/gang" in object.metadata.?labels.orValue({}) ||
        "moorage.dev/queue" in object.metadata.?labels.orValue({}) ||
        (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
          container.?resources.?limits.orValue({}).exists(name,
            name in {{ toJson ($own.extendedResources | default list) }} ||
            name.startsWith("deviceclass.resource.kubernetes.io/")))
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{spec: Object.spec{schedulerName: {{ $ours }}
          {{- if $own.gate }}, schedulingGates: [Object.spec.schedulingGates{name: "moorage.dev/turn"}]{{ end }}}}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata: {name: {{ quote $name }}}
spec: {policyName: {{ quote $name }}}
{{- end }}
