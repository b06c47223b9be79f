{{- $own := .Values.monitoring | default dict }}
{{- if $own.prometheusOperator }}
{{- $it := list $ "monitoring" }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
    {{- range $key, $value := $own.labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: moorage
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  podMetricsEndpoints:
    - port: metrics
      relabelings: [{targetLabel: cell, replacement: {{ quote .Values.cell }}}]
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
    {{- range $key, $value := $own.labels }}
    {{ quote $key }}: {{ quote $value }}
    {{- end }}
spec: {{- .Files.Get "files/alerts.yaml" | replace "CELL" (toString .Values.cell) | nindent 2 }}
{{- end }}
{{- if $own.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "moorage.metadata" (list $ "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  moorage.json: {{ .Files.Get "files/dashboard.yaml" | fromYaml | toJson | quote }}
{{- end }}
