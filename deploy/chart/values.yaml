image:
  repository: "" # required: where you pushed the image of deploy/Dockerfile
  tag: "" # by default the chart's appVersion
  pullPolicy: IfNotPresent # for kube-scheduler too
imagePullSecrets: []

cell: default
logLevel: info
hostAliases: [] # for all pods, such as brokers that the cluster's DNS does not know

# Only mirror the cluster, with a read-only role. There is then no kube-scheduler, no agent and no
# admission policy. The pod takes `imageTag`, `kafkaSecret` and `resources` from `extender`.
observe:
  enabled: false
  volume: # for the embedded store, which is used if kafka.brokers is empty
    size: 10Gi
    storageClassName: "" # by default the cluster's default
  args: [] # of `scheduler-extender`, or with the embedded store of `up`, such as --policy=spread
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []

kafka:
  brokers: "" # required, except to observe: HOST:PORT, with commas between several
  # A Secret with kafka.yaml, the file of --kafka-config, and the certificates that it names.
  # Each service below can have a `kafkaSecret` of its own instead.
  secret: ""

postgres:
  # Required with Kafka: a Secret with `url`. Its other keys are files in /etc/moorage/postgres.
  secret: ""

allocator:
  imageTag: "" # to hold it back in an upgrade
  replicas: 2
  kafkaSecret: ""
  args: [] # such as --policy=spread
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 4Gi}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []

claimApi:
  replicas: 2
  kafkaSecret: ""
  # A Secret with tls.crt, tls.key, ca.crt, token and optionally client-ca.crt, and then its ca.crt
  # again, as text, for the agents. By default the chart makes them, and keeps them on upgrades.
  secret: ""
  ca: ""
  host: 0.0.0.0 # "::" in a cluster whose Services are IPv6
  users: [] # as in access.yaml
  nodeTokens: # required with the node-agent
    issuer: "" # `issuer` in: kubectl get --raw /.well-known/openid-configuration
    # Leave it empty on EKS and GKE: claim-api then fetches the issuer's keys, and follows them as
    # they rotate. For an issuer that is not public, the text of: kubectl get --raw /openid/v1/jwks
    jwks: ""
  args: []
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 2Gi}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []

scheduler:
  replicas: 2
  name: moorage # the pods' schedulerName
  evict: true # false: no pod is evicted, however urgent the one that waits
  image:
    repository: "" # required: kube-scheduler's, from where your control plane has it
    tag: "" # by default the cluster's version, which `helm template` does not know
  args: [] # such as the cluster's --feature-gates
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 2Gi}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []

admission: # for new pods that take devices, outside the release's namespace
  route: false # give those of the default scheduler to Moorage
  gate: false # hold Moorage's behind a scheduling gate until their turn
  extendedResources: [nvidia.com/gpu] # that count as devices, besides claims
  namespaces: [] # in which that goes for all pods, so that Queues limit their CPU and memory too

extender: # in the scheduler's pods
  imageTag: "" # to hold it back in an upgrade
  kafkaSecret: ""
  args: []
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 4Gi}

nodeAgent:
  enabled: true
  imageTag: "" # to hold it back in an upgrade
  kafkaSecret: ""
  reservedCpus: "0"
  kubeletDir: /var/lib/kubelet
  nriDir: /var/run/nri
  cdiDir: /var/run/cdi
  stateDir: /var/lib/moorage/drivers
  args: [] # such as --reserved-memory=2Gi
  volumes: [] # with volumeMounts, for the files of QoS classes
  volumeMounts: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  priorityClassName: system-node-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]

networkPolicy: # for what comes in; the services may still call out
  enabled: false
  # Each is a list of peers, as in a NetworkPolicy's `from`.
  metricsFrom: [] # that may read the metrics; nobody if empty
  claimApiFrom: [] # that may call claim-api besides the agents; nobody else if empty

monitoring:
  prometheusOperator: false # a PodMonitor, and a PrometheusRule with the alerts
  labels: {} # for both, by which your Prometheus selects them
  dashboard: false # a ConfigMap for Grafana's sidecar
