apiVersion: v1
kind: ConfigMap
metadata: {{- include "moorage.metadata" (list $ "scheduler") | nindent 2 }}
data:
  # What `--write-scheduler-config` writes, with an election.
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    clientConnection: {qps: 200, burst: 400}
    leaderElection:
      leaderElect: true
      resourceNamespace: {{ quote .Release.Namespace }}
      resourceName: {{ .Release.Name }}-scheduler
    percentageOfNodesToScore: 100
    profiles:
      - schedulerName: {{ quote .Values.scheduler.name }}
        plugins:
          {{- range list "preFilter" "filter" "postFilter" "reserve" "preBind" }}
          {{ . }}: {disabled: [{name: DynamicResources}]}
          {{- end }}
    extenders:
      - urlPrefix: http://127.0.0.1:7444
        filterVerb: filter
        prioritizeVerb: prioritize
        bindVerb: bind
        preemptVerb: preempt
        weight: 1
        nodeCacheCapable: true
        ignorable: false
        httpTimeout: 660s
