{{- if include "moorage.observes" . }}
{{- /* With --reuse-values, a release from before this section has only what was set of it. */}}
{{- $own := mergeOverwrite (pick .Values.extender "imageTag" "kafkaSecret" "resources" | deepCopy) .Values.observe }}
{{- $it := list $ "observer" $own }}
{{- $name := print .Release.Name "-observer" }}
{{- $role := printf "%s:%s-observer" .Release.Namespace .Release.Name }}
{{- $isEmbedded := include "moorage.isEmbedded" . }}
{{- if and $isEmbedded .Values.postgres.secret }}
{{- fail "postgres.secret needs kafka.brokers: give both, or neither for the embedded store" }}
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ quote $role }}}
rules: {{- (.Files.Get "rbac/observer.yaml" | fromYaml).rules | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ quote $role }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
spec:
  # A cell has one mirror, and an election would be a write.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "moorage.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "moorage.selector" $it | nindent 8 }}
    spec:
      {{- include "moorage.replicatedPod" $it | nindent 6 }}
      serviceAccountName: {{ $name }}
      {{- if $isEmbedded }}
      initContainers:
        - name: link
          {{- include "moorage.image" $it | nindent 10 }}
          resources: {{ toJson $own.resources }}
          command: [ln, -sf, /etc/moorage/access/access.yaml, /data/]
          volumeMounts: [{name: data, mountPath: /data}]
      containers:
        - args: {{ concat (list "up" "--observe" "--data=/data" "--cluster=/etc/moorage/cluster/kubeconfig") ($own.args | default list) | toJson }}
          {{- include "moorage.container" $it | nindent 10 }}
          volumeMounts:
            - {name: access, mountPath: /etc/moorage/access, readOnly: true}
            - {name: cluster, mountPath: /etc/moorage/cluster, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: access, secret: {secretName: {{ .Release.Name }}-access}}
        - {name: cluster, configMap: {name: {{ $name }}}}
        - {name: data, persistentVolumeClaim: {claimName: {{ $name }}}}
        - {name: tmp, emptyDir: {}} # SQLite sorts there
      {{- else }}
      containers:
        - args: {{ concat (list "scheduler-extender" "--observe") ($own.args | default list) | toJson }}
          {{- include "moorage.container" $it | nindent 10 }}
          volumeMounts:
            - {{ include "moorage.kafkaMount" . }}
      volumes:
        - {{- include "moorage.kafkaVolume" $it | nindent 10 }}
      {{- end }}
{{- if $isEmbedded }}
{{- $volume := $own.volume | default dict }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
data:
  kubeconfig: |
    apiVersion: v1
    kind: Config
    current-context: own
    contexts: [{name: own, context: {cluster: own, user: own}}]
    users: [{name: own, user: {tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token}}]
    clusters:
      - name: own
        cluster:
          server: https://kubernetes.default.svc
          certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep} # it holds the only copy of the ledger
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ $volume.size | default "10Gi" | quote }}}}
  {{- with $volume.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}
