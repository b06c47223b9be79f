{{- if not (include "moorage.isEmbedded" .) }}
{{- $own := .Values.claimApi }}
{{- $it := list $ "claim-api" $own }}
{{- $postgres := required "postgres.secret is required" .Values.postgres.secret }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels: {{- include "moorage.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "moorage.selector" $it | nindent 8 }}
    spec:
      {{- include "moorage.replicatedPod" $it | nindent 6 }}
      automountServiceAccountToken: false
      initContainers:
        # claim-api writes to its folder. Links, unlike subPath mounts, follow a Secret's changes.
        - name: link
          {{- include "moorage.image" $it | nindent 10 }}
          resources: {{ toJson $own.resources }}
          command:
            - ln
            - -sf
            {{- range list "tls.crt" "tls.key" "ca.crt" "client-ca.crt" "token" "access.yaml" }}
            - /etc/moorage/credentials/{{ . }}
            {{- end }}
            - /data/
          volumeMounts: [{name: data, mountPath: /data}]
      containers:
        - args: {{ concat (list "claim-api" "--data=/data" "--port=7443") $own.args | toJson }}
          {{- include "moorage.container" $it | nindent 10 }}
            - name: MOORAGE_HOST
              value: {{ quote $own.host }}
            - name: MOORAGE_POSTGRES
              valueFrom: {secretKeyRef: {name: {{ quote $postgres }}, key: url}}
          volumeMounts:
            - {{ include "moorage.kafkaMount" . }}
            - {name: postgres, mountPath: /etc/moorage/postgres, readOnly: true}
            - {name: credentials, mountPath: /etc/moorage/credentials, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - {{- include "moorage.kafkaVolume" $it | nindent 10 }}
        - {name: postgres, secret: {secretName: {{ quote $postgres }}}}
        - {name: data, emptyDir: {medium: Memory}}
        - name: credentials
          projected:
            sources:
              - secret: {name: {{ $own.secret | default (print .Release.Name "-claim-api") | quote }}}
              - secret: {name: {{ .Release.Name }}-access}
---
apiVersion: v1
kind: Service
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
spec:
  selector: {{- include "moorage.selector" $it | nindent 4 }}
  ports: [{name: https, port: 7443}]
---
{{ include "moorage.budget" $it }}
{{- end }}
