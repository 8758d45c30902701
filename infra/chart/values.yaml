# docs/operations.md explains these. Only image.repository and store.url must be given.

image:
  # Where you pushed the image of infra/Dockerfile.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

store:
  # s3://bucket/prefix. Whatever serves the same one is the same cluster.
  url: ""
  region: ""
  # For a store other than Amazon S3.
  endpoint: ""
  # A Secret with the endpoint's authority in ca.crt.
  caSecret: ""
  # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Leave it empty to use the service account's identity.
  credentialsSecret: ""
  # Whether pods may use their node's role.
  nodeRole: false

# A faster store for the journal and the newest records. An existing cluster needs `sakia wal move` first.
wal:
  # s3://bucket/prefix, or for a single broker a directory on a claim of extraVolumes. If empty, brokers go where the
  # cluster has its WAL, which for a new one is store.url.
  url: ""
  # If its endpoint or keys are not the store's: a Secret whose `config` is an AWS config file with [profile wal].
  # Its files are in /etc/sakia/wal.
  profileSecret: ""

# Not used under autoscaling.
replicas: 3

zone:
  # node: brokers are spread over zones, and each is told its node's. It needs Kubernetes 1.35.
  # fixed: all run in the zone `name`. Install a release for each zone, on the same store.
  # none: the nodes have no zones.
  from: node
  name: ""

# Any setting of docs/configuration.md that the other values do not cover. Also the cluster's settings of
# docs/settings.md, such as `log.retention.hours: 8760`, which count only when the cluster is founded.
settings:
  memory: 1GiB
  log-format: json

resources:
  requests: {cpu: "1", memory: 2Gi}
  # At least one and a half times settings.memory, which does not bound the whole process. The rest is room for the
  # cluster's state at its limits, so that an application that leaks producers is refused before any broker is killed.
  limits: {memory: 5Gi}

# The local tier on disk. It goes with its pod, and losing it costs only speed.
cache:
  enabled: true
  sizeGiB: 8
  # A class from which to claim the volume. If empty, the pod requests a quarter more of its node's own disk.
  storageClass: ""

tls:
  # A Secret with tls.crt and tls.key. It turns TLS on, and brokers take a renewed one with no restart.
  # It also gives the HTTP port a token, and the Zenoh port mutual TLS: see `http` and `zenoh`.
  secret: ""
  # For mtls: a Secret with the authorities of clients' certificates in ca.crt.
  clientCaSecret: ""

auth:
  # none, sasl or mtls.
  mode: none
  # Under mtls, the subjects of their certificates, such as CN=admin.
  superusers: [admin]
  # For sasl: a Secret with the first superuser's `password`. It is used only to create that user.
  passwordSecret: ""

http:
  # A Secret with a `token`, which the status page and /metrics then require. End it with no newline: Prometheus
  # would send that too. If empty, and there is a tls.secret, the chart makes one.
  tokenSecret: ""

# These need a tls.secret.
zenoh:
  # A Secret with ca.crt, and a tls.crt and tls.key for both server and client that name the brokers as tls.secret's do.
  # Whoever has a certificate of that authority may read and publish health. Restart the brokers after renewing it.
  # If empty, the chart makes one for ten years.
  tlsSecret: ""
  # More of Zenoh's configuration.
  config: {}

# A second listener, on port 9094, for clients outside Kubernetes.
external:
  # none.
  # loadBalancer: one for each broker, named POD.DOMAIN, and one to bootstrap from, named RELEASE.DOMAIN.
  # hostPort: each broker is at its node's address, so there is one to a node.
  type: none
  domain: ""
  # For the load balancers, which most clouds open to the internet unless an annotation says otherwise.
  annotations: {}
  sourceRanges: []
  # Allows this listener with auth.mode none, or with passwords and no TLS.
  insecure: false

registry:
  # Serves the schema registry on port 8081, wherever Kafka is served, and with its TLS and logins.
  enabled: false
  # In place of that: another registry, against which brokers validate records.
  url: ""
  # A Secret whose `registry.properties` has the login and TLS for `url`. Its files are in /etc/sakia/registry.
  configSecret: ""

serviceAccount:
  # For workload identity, such as eks.amazonaws.com/role-arn.
  annotations: {}

# Runs `sakia verify`, under an identity of its own that needs only to read.
verify:
  enabled: true
  # In UTC. SakiaVerifyOverdue expects a run every day.
  schedule: "17 3 * * *"
  # Such as [--quick]. Without that, each run reads every byte.
  args: []
  deadlineSeconds: 43200
  credentialsSecret: ""
  # In place of wal.profileSecret.
  walProfileSecret: ""
  serviceAccount:
    annotations: {}
  resources:
    requests: {cpu: 500m, memory: 1Gi}

# Runs `sakia export --follow`, under an identity of its own that reads the store and writes the target.
export:
  enabled: false
  # s3://bucket/prefix, outside store.url.
  into: ""
  # The export exits if one of them does not exist.
  topics: []
  # iceberg or parquet.
  format: iceberg
  # binary, text, json or schema. If empty, as the target has it.
  keyFormat: ""
  valueFormat: ""
  # The pause between rounds.
  interval: 1m
  # Other flags of docs/export.md, such as [--partition-by=hour].
  args: []
  # A Secret with a `token`. It turns on the Iceberg REST catalog, on port 8181 over plain HTTP, which requires that token.
  catalogTokenSecret: ""
  credentialsSecret: ""
  # If the target's endpoint or keys are not the store's: the name of its AWS profile.
  intoProfile: ""
  # In place of wal.profileSecret, and with its files in the same folder. Its `config` also holds the profile intoProfile.
  profileSecret: ""
  serviceAccount:
    annotations: {}
  resources:
    requests: {cpu: 250m, memory: 512Mi}

autoscaling:
  enabled: false
  minReplicas: 3
  maxReplicas: 9
  # Of resources.requests.cpu.
  cpuPercent: 60

disruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  # Keeps the peer and Zenoh ports to the brokers of this namespace.
  enabled: true

monitoring:
  # These two need the Prometheus Operator. One release's rules cover every cluster that its Prometheus scrapes.
  podMonitor: false
  rules: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # Those by which your Prometheus selects monitors and rules. For kube-prometheus-stack, {release: ITS_RELEASE}.
  labels: {}
  # The `job` label, NAMESPACE/RELEASE if empty. Releases that share a store must share it.
  job: ""

# The family of the pods' first address: IPv4 or IPv6.
ipFamily: IPv4
clusterDomain: cluster.local
# How long an update or a drain waits after it has replaced a broker. Until the broker's old address has left the caches
# of DNS, its clients cannot reach it. It serves meanwhile, but is not bootstrapped from.
settleSeconds: 30
# A broker gives up on a clean stop after about 25 s.
terminationGracePeriodSeconds: 40
priorityClassName: ""

# For the brokers, the verify job and the export alike.
nodeSelector: {}
tolerations: []
podLabels: {}
podAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
