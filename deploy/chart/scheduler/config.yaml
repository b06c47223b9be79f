# The configuration with which kube-scheduler calls the extender. The chart and the extender each
# fill in the profile's name and their own addresses.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {qps: 200, burst: 400}
leaderElection: {leaderElect: false}
percentageOfNodesToScore: 100
profiles:
  - schedulerName: moorage
    plugins:
      # Off at every point, also those that a later kube-scheduler adds.
      multiPoint:
        disabled:
          - name: DynamicResources
          # Moorage places a PodGroup. These would try it on racks that it was not assigned to.
          - name: GangScheduling
          - name: TopologyPlacementGenerator
      # Here the plugin holds a pod back until its claims have been made.
      preEnqueue: {enabled: [{name: DynamicResources}]}
extenders:
  - urlPrefix: http://127.0.0.1:7444
    filterVerb: filter
    prioritizeVerb: prioritize
    bindVerb: bind
    preemptVerb: preempt
    weight: 1
    nodeCacheCapable: true
    ignorable: false
    httpTimeout: 660s # a bind may wait 10 minutes for binding conditions
