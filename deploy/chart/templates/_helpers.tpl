{{/* Most of these take (list $ COMPONENT VALUES), VALUES being that component's section. */}}

{{/* These three take $, and give "true" or nothing. */}}
{{- define "moorage.observes" -}}
{{- if eq (toString (.Values.observe | default dict).enabled) "true" }}true{{ end }}
{{- end }}

{{- define "moorage.isEmbedded" -}}
{{- if not .Values.kafka.brokers }}{{ include "moorage.observes" . }}{{ end }}
{{- end }}

{{- define "moorage.hasAgents" -}}
{{- if and .Values.nodeAgent.enabled (not (include "moorage.observes" .)) }}true{{ end }}
{{- end }}

{{- define "moorage.selector" -}}
app.kubernetes.io/name: moorage
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "moorage.metadata" -}}
{{- $root := first . -}}
name: {{ $root.Release.Name }}-{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "moorage.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
{{- end }}

{{- define "moorage.pod" -}}
{{- $root := first . }}{{ $own := last . -}}
# A Service's variables would be taken for MOORAGE_* settings.
enableServiceLinks: false
priorityClassName: {{ $own.priorityClassName | quote }}
nodeSelector: {{ toJson $own.nodeSelector }}
tolerations: {{ toJson $own.tolerations }}
hostAliases: {{ toJson $root.Values.hostAliases }}
imagePullSecrets: {{ toJson $root.Values.imagePullSecrets }}
{{- end }}

{{- define "moorage.replicatedPod" -}}
{{ include "moorage.pod" . }}
securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, fsGroup: 65532}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "moorage.selector" . | nindent 8 }}
{{- end }}

{{- define "moorage.confined" -}}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "moorage.image" -}}
{{- $root := first . }}
{{- $repository := required "image.repository is required" $root.Values.image.repository }}
{{- $tag := or (last .).imageTag $root.Values.image.tag $root.Chart.AppVersion -}}
image: {{ printf "%s:%v" $repository $tag | quote }}
{{ include "moorage.confined" $root }}
{{- end }}

{{/* A service's container. It ends in `env`, so that the caller can add to that. */}}
{{- define "moorage.container" -}}
{{- $root := first . }}{{ $own := last . -}}
name: {{ index . 1 }}
{{ include "moorage.image" . }}
resources: {{ toJson $own.resources }}
ports: [{name: metrics, containerPort: 9090}]
startupProbe:
  httpGet: {path: {{ eq (index . 1) "extender" | ternary "/readyz" "/livez" }}, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 300
livenessProbe:
  httpGet: {path: /livez, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
env:
  - {name: MOORAGE_CELL, value: {{ quote $root.Values.cell }}}
  - {name: MOORAGE_LOG_LEVEL, value: {{ quote $root.Values.logLevel }}}
  - {name: MOORAGE_METRICS_PORT, value: "9090"}
  - {name: MOORAGE_METRICS_HOST, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  {{- if not (include "moorage.isEmbedded" $root) }}
  - name: MOORAGE_KAFKA
    value: {{ required "kafka.brokers is required" $root.Values.kafka.brokers | quote }}
  {{- if or $own.kafkaSecret $root.Values.kafka.secret }}
  - {name: MOORAGE_KAFKA_CONFIG, value: /etc/moorage/kafka/kafka.yaml}
  {{- end }}
  {{- end }}
{{- end }}

{{- define "moorage.kafkaVolume" -}}
name: kafka
{{- with or (last .).kafkaSecret (first .).Values.kafka.secret }}
secret: {secretName: {{ quote . }}}
{{- else }}
emptyDir: {}
{{- end }}
{{- end }}

{{- define "moorage.kafkaMount" -}}
{name: kafka, mountPath: /etc/moorage/kafka, readOnly: true}
{{- end }}

{{- define "moorage.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "moorage.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "moorage.selector" . | nindent 6 }}
{{- end }}
