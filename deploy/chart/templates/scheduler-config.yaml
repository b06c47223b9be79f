{{- if not (include "moorage.observes" .) }}
{{- $config := .Files.Get "scheduler/config.yaml" | fromYaml }}
{{- $_ := set (first $config.profiles) "schedulerName" (toString .Values.scheduler.name) }}
{{- if eq (toString .Values.scheduler.evict) "false" }}
{{- $points := (first $config.profiles).plugins.multiPoint }}
{{- $_ = set $points "disabled" (append $points.disabled (dict "name" "DefaultPreemption")) }}
{{- end }}
{{- $lease := dict "resourceNamespace" .Release.Namespace "resourceName" (print .Release.Name "-scheduler") }}
{{- $_ = set $config "leaderElection" (set $lease "leaderElect" true) }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "moorage.metadata" (list $ "scheduler") | nindent 2 }}
data:
  config.yaml: | {{- toYaml $config | nindent 4 }}
{{- end }}
