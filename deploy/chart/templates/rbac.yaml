{{- if not (include "moorage.observes" .) }}
{{- /* Only the scheduler's pods have any rights in the cluster. */}}
{{- $it := list $ "scheduler" }}
{{- $name := print .Release.Name "-scheduler" }}
{{- $unique := printf "%s:%s" .Release.Namespace .Release.Name }}
{{- $subjects := dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace | list | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "{{ $unique }}-extender"}
rules: {{- (.Files.Get "rbac/scheduler-extender.yaml" | fromYaml).rules | toYaml | nindent 2 }}
{{- $roles := dict "scheduler" "system:kube-scheduler" "volumes" "system:volume-scheduler" }}
{{- range $part, $role := set $roles "extender" (print $unique "-extender") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "{{ $unique }}-{{ $part }}"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects: {{ $subjects }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{ $subjects }}
---
# With this kube-scheduler authenticates the callers of its own port.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "{{ $unique }}-scheduler", namespace: kube-system}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects: {{ $subjects }}
{{- end }}
