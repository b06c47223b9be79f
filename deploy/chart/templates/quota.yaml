{{- $classes := list }}
{{- $parts := list .Values.allocator .Values.claimApi .Values.scheduler .Values.nodeAgent }}
{{- if include "moorage.observes" . }}
{{- $parts = include "moorage.isEmbedded" . | empty | ternary (list .Values.allocator .Values.claimApi .Values.observe) (list .Values.observe) }}
{{- end }}
{{- range $parts }}
{{- if hasPrefix "system-" (default "" .priorityClassName) }}
{{- $classes = append $classes .priorityClassName }}
{{- end }}
{{- end }}
{{- with $classes }}
# GKE admits pods of the system priority classes only where a quota names them. It limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "moorage.metadata" (list $ "critical-pods") | nindent 2 }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ uniq . | toJson }}}
{{- end }}
