# Use with one of the values-*.yaml beside this file, which say what hardware a replica gets.

image:
  # No image is published. Build the Dockerfile, push it, and name it here.
  repository: strictserve
  tag: cuda
  pullPolicy: IfNotPresent
  pullSecrets: []

model: HuggingFaceTB/SmolLM2-360M-Instruct
# The profile's flags for `strictserve serve`, and then yours.
args: []
extraArgs: []
# More environment variables, as in a container's `env`.
env: []
# Schemas to compile before a replica reports ready, by name: --set-file precompile.invoice=invoice.json
precompile: {}

replicas: 2
# Above 1, a replica is a LeaderWorkerSet group of this many pods.
nodesPerReplica: 1
resources: {}
sharedMemory: 2Gi
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
# Linux capabilities, such as IPC_LOCK for RDMA. Kubernetes hands them to root only, so with any the container runs as
# root, with no others, and the namespace needs the `privileged` Pod Security level.
extraCapabilities: []

# Each comes from a Secret of yours, or from `value`, which Helm then keeps in the release.
apiKey:
  existingSecret: ""
  key: api-key
  value: ""
hfToken:
  existingSecret: ""
  key: hf-token
  value: ""

# A PostgreSQL URL for files, batches and stored responses, from a Secret of yours or from `value`. Without one the replicas
# store nothing, because each would otherwise have a store that the others cannot see.
database:
  existingSecret: ""
  key: database-url
  value: ""
store:
  # s3://BUCKET/PREFIX for the content of files, with its credentials in `env` or on the service account. By default the
  # content goes into the database.
  files: ""
  maxGib: 10
  days: 30

maxQueue: 256
requestTimeoutSeconds: 900
# For the download, loading and warm-up. Liveness is not checked until they are over.
startupSeconds: 1800
# A pod that is told to stop first serves on, until every proxy has dropped it, and then lets running requests finish.
preStopSeconds: 15
# By default requestTimeoutSeconds, so that a roll cuts no request short. With no request timeout, 900.
graceSeconds: null

# A roll needs room for maxSurge more replicas. With no GPU to spare, use 0 and 1.
rollout:
  maxSurge: 1
  maxUnavailable: 0

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Models and vLLM's compiled graphs. With no claim, each pod downloads its own onto the node's disk: request
# `ephemeral-storage` for that in `resources`.
cache:
  existingClaim: ""
  createClaim: false
  size: 200Gi
  storageClass: ""
  accessMode: ReadWriteMany

# Needs both metrics in the custom metrics API, as prometheus-adapter puts them there.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  queueLength: 8
  # The queue is empty whenever there are enough replicas, so this decides when one can go.
  requestsInFlight: 64

service:
  type: ClusterIP
  port: 8000

# Sends each request to the replica that has its prompt cached. Clients then use the Service NAME-router.
router:
  enabled: false
  replicas: 2
  # The Dockerfile's `router` target, pushed to `image.repository`.
  tag: router
  haproxyImage: haproxy:3.2-alpine
  # More flags for vllm-router.
  extraArgs: []
  # For each of a pod's two containers.
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  clusterDomain: cluster.local

# The replicas' own account. Its annotations can give them a cloud identity, as for S3.
serviceAccount:
  existing: ""
  annotations: {}

# Only the release's own pods may reach any port but the API's.
networkPolicy:
  enabled: true
  # Who may reach the API, as in a NetworkPolicy's `from`. Empty means anyone. Remember the gateway and Prometheus.
  from: []

# Access from outside, as an HTTPRoute of the Gateway API.
gateway:
  enabled: false
  # For example, [{name: public, namespace: gateways}].
  parentRefs: []
  hostnames: []
  # `/` would add the playground, and /metrics too, which needs no key.
  paths: [/v1]

# The same as an Ingress. Its annotations are for ingress-nginx, which is retired.
ingress:
  enabled: false
  className: nginx
  host: ""
  tlsSecret: ""
  paths: [/v1]
  annotations: {}

monitoring:
  # These two need the Prometheus Operator, which may select them by `labels`.
  serviceMonitor: false
  alerts: false
  labels: {}
  interval: 15s
  # A ConfigMap that Grafana's dashboard sidecar picks up.
  dashboard: false
