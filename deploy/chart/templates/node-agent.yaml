{{- if include "moorage.hasAgents" . }}
{{- $own := .Values.nodeAgent }}
{{- $it := list $ "node-agent" $own }}
{{- $name := print .Release.Name "-node-agent" }}
{{- $kubelet := $own.kubeletDir }}
{{- /* Not all of the kubelet's folder, which holds every pod's secrets. */}}
{{- $written := dict "plugin" (print $kubelet "/plugins/compute.moorage.dev") "cdi" $own.cdiDir }}
{{- $written = merge $written (dict "registry" (print $kubelet "/plugins_registry") "state" $own.stateDir) }}
{{- $sockets := dict "nri" $own.nriDir "pod-resources" (print $kubelet "/pod-resources") }}
{{- $managers := list "cpu" "memory" -}}
# It has no rights in the cluster. Its token only names the node to claim-api.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "moorage.metadata" $it | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "moorage.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "moorage.selector" $it | nindent 8 }}
      annotations:
        # A runtime that requires this NRI plugin of every container must still start the plugin.
        tolerate-missing-nri-plugins.noderesource.dev: "true"
    spec:
      {{- include "moorage.pod" $it | nindent 6 }}
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: false
      # Root owns the sockets and folders below. No capability is needed.
      securityContext: {runAsUser: 0, runAsGroup: 0}
      containers:
        - args:
            - node-agent
            - --claim-api=/etc/moorage/claim-api/kubeconfig
            - --kubelet-dir={{ $kubelet }}
            - --pod-resources-socket={{ $kubelet }}/pod-resources/kubelet.sock
            - --nri-socket={{ $own.nriDir }}/nri.sock
            - --cdi-dir={{ $own.cdiDir }}
            - --state-dir={{ $own.stateDir }}
            - --reserved-cpus={{ $own.reservedCpus }}
            {{- range $own.args }}
            - {{ quote . }}
            {{- end }}
          {{- include "moorage.container" $it | nindent 10 }}
            - {name: MOORAGE_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          volumeMounts:
            - {{ include "moorage.kafkaMount" . }}
            - {name: claim-api, mountPath: /etc/moorage/claim-api, readOnly: true}
            {{- range $volume, $path := $written }}
            - {name: {{ $volume }}, mountPath: {{ quote $path }}}
            {{- end }}
            {{- range $volume, $path := $sockets }}
            - {name: {{ $volume }}, mountPath: {{ quote $path }}, readOnly: true}
            {{- end }}
            {{- range $managers }}
            - {name: {{ . }}-manager, mountPath: "{{ $kubelet }}/{{ . }}_manager_state", readOnly: true}
            {{- end }}
            {{- range $own.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {{- include "moorage.kafkaVolume" $it | nindent 10 }}
        - name: claim-api
          projected:
            sources:
              - configMap: {name: {{ $name }}}
              - serviceAccountToken: {path: token, audience: moorage, expirationSeconds: 3600}
        {{- range $volume, $path := merge (dict) $written $sockets }}
        - {name: {{ $volume }}, hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- range $managers }}
        - {name: {{ . }}-manager, hostPath: {path: "{{ $kubelet }}/{{ . }}_manager_state", type: File}}
        {{- end }}
        {{- range $own.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
