{{- if not (include "moorage.isEmbedded" .) }}
{{- $it := list $ "allocator" .Values.allocator }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
spec:
  replicas: {{ .Values.allocator.replicas }}
  selector:
    matchLabels: {{- include "moorage.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "moorage.selector" $it | nindent 8 }}
    spec:
      {{- include "moorage.replicatedPod" $it | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - args: {{ concat (list "allocator" "--mode=in-cluster") .Values.allocator.args | toJson }}
          {{- include "moorage.container" $it | nindent 10 }}
          volumeMounts:
            - {{ include "moorage.kafkaMount" . }}
      volumes:
        - {{- include "moorage.kafkaVolume" $it | nindent 10 }}
---
{{ include "moorage.budget" $it }}
{{- end }}
