{{- if not (include "moorage.observes" .) }}
{{- $own := .Values.scheduler }}
{{- $it := list $ "scheduler" $own }}
{{- $extender := list $ "extender" .Values.extender }}
{{- $name := print .Release.Name "-scheduler" }}
{{- $repository := required "scheduler.image.repository is required" $own.image.repository }}
{{- $tag := $own.image.tag }}
{{- if not $tag }}
{{- /* The suffixes of v1.34.1-eks-abc and v1.34.1-gke.100 are in no tag of Kubernetes' own image. */}}
{{- $tag = regexFind "^v[0-9]+[.][0-9]+[.][0-9]+" .Capabilities.KubeVersion.Version }}
{{- /* With no cluster to ask and no --kube-version, Helm guesses a version that ends in .0. */}}
{{- if and (hasSuffix ".0" .Capabilities.KubeVersion.Version) (not (lookup "v1" "Namespace" "" "kube-system")) }}
{{- $tag = "" }}
{{- end }}
{{- end }}
{{- $why := printf "scheduler.image.tag is required, since %s may be Helm's guess and not your cluster's version" .Capabilities.KubeVersion.Version }}
{{- $tag = required $why $tag }}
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
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/scheduler-config.yaml") . | sha256sum }}
    spec:
      {{- include "moorage.replicatedPod" $it | nindent 6 }}
      serviceAccountName: {{ $name }}
      initContainers:
        # A sidecar: kube-scheduler stands for election only once its extender is ready.
        - restartPolicy: Always
          args:
            - scheduler-extender
            - --scheduler-name={{ $own.name }}
            - --follow-lease={{ .Release.Namespace }}/{{ $name }}
            {{- if eq (toString $own.evict) "false" }}
            - --no-evict
            {{- end }}
            {{- range .Values.extender.args }}
            - {{ quote . }}
            {{- end }}
          {{- include "moorage.container" $extender | nindent 10 }}
          volumeMounts:
            - {{ include "moorage.kafkaMount" . }}
      containers:
        - name: kube-scheduler
          image: {{ printf "%s:%v" $repository $tag | quote }}
          {{- include "moorage.confined" . | nindent 10 }}
          command: [kube-scheduler, --config=/etc/moorage/scheduler/config.yaml]
          args: {{ toJson $own.args }}
          resources: {{ toJson $own.resources }}
          ports: [{name: https, containerPort: 10259}]
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts: [{name: config, mountPath: /etc/moorage/scheduler, readOnly: true}]
      volumes:
        - {{- include "moorage.kafkaVolume" $extender | nindent 10 }}
        - {name: config, configMap: {name: {{ $name }}}}
---
{{ include "moorage.budget" $it }}
{{- end }}
