{{- $own := .Values.networkPolicy | default dict }}
{{- if $own.enabled }}
{{- $components := list "allocator" "claim-api" "scheduler" "node-agent" }}
{{- if include "moorage.observes" . }}
{{- $components = include "moorage.isEmbedded" . | empty | ternary (list "allocator" "claim-api" "observer") (list "observer") }}
{{- end }}
{{- range $component := $components }}
{{- $it := list $ $component }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "moorage.selector" $it | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- with $own.metricsFrom }}
    - from: {{ toJson . }}
      ports: [{port: 9090}{{ if eq $component "scheduler" }}, {port: 10259}{{ end }}]
    {{- end }}
    {{- if eq $component "claim-api" }}
    - from:
        - podSelector:
            matchLabels: {{- include "moorage.selector" (list $ "node-agent") | nindent 14 }}
        {{- range $own.claimApiFrom }}
        - {{ toJson . }}
        {{- end }}
      ports: [{port: 7443}]
    {{- end }}
{{- end }}
{{- end }}
