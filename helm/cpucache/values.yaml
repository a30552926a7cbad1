# Names follow the prometheus-node-exporter chart wherever it has the same setting.

image:
  registry: ""
  repository: cpucache
  # The default is the chart's appVersion.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
global:
  imageRegistry: ""
  imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""
namespaceOverride: ""
commonLabels: {}
podLabels: {}
podAnnotations: {}
daemonsetAnnotations: {}
# Adds the label `release: THIS_RELEASE`, for when this chart and kube-prometheus-stack have one parent chart.
releaseLabel: false

# The exporter's configuration file. A change restarts the pods.
config:
  targets:
    - name: "{{namespace}}/{{workload}}"
      kubernetes: {}
      per_process: false
    - name: host
      cgroup: [/]
      per_process: false

# The exporter always has BPF and PERFMON, and no other capability unless it is turned on here.
capabilities:
  # For kernels that refuse counters to PERFMON: Debian's at kernel.perf_event_paranoid=3, Ubuntu's at 4.
  # It is nearly root on the node, so prefer to set that sysctl to 2.
  sysAdmin: false
  # For Linux 5.10, which counts eBPF maps against the limit on locked memory.
  sysResource: false

securityContext:
  # Kubernetes gives added capabilities only to uid 0.
  runAsUser: 0
  runAsGroup: 0
  # The default is RuntimeDefault, or Unconfined if a node runs CRI-O, whose profile may deny bpf and perf_event_open.
  seccompProfile: {}

# Serves /debug/pprof/profile, which names the functions of every process on the node. The pod then holds SYS_PTRACE
# and DAC_READ_SEARCH, with no AppArmor profile, and so can become root on the node.
profiling:
  enabled: false
  # Replaces resources.limits.memory, to leave room for reading debug information.
  memoryLimit: 640Mi

# Mounts the node's root at /host, for users' names and the links in `exe` paths. `auto` does so only if a target has
# `user`, `{{user}}` or an `exe` path. Whoever controls the pod can then reach the node's sockets and files.
hostRootFsMount:
  enabled: auto

# The requests cover a node of dozens of pods, and the limit leaves room for `cpucache doctor` beside the exporter.
# No CPU limit: a throttled exporter loses process events.
resources:
  requests:
    cpu: 10m
    memory: 48Mi
  limits:
    memory: 128Mi

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - effect: NoSchedule
    operator: Exists
affinity: {}
priorityClassName: ""
updateStrategy:
  type: RollingUpdate
  rollingUpdate:
    maxUnavailable: 1

livenessProbe:
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 3

extraArgs: []
env: {}
extraVolumes: []
extraVolumeMounts: []

rbac:
  create: true
serviceAccount:
  create: true
  name: ""
  annotations: {}

web:
  # Turn it off to push over OTLP only.
  enabled: true
  # A Secret for TLS and basic auth. It holds web-config.yaml, and the files that this names by relative path.
  configSecret: ""
  # Serves the probes alone, always in plain HTTP.
  probePort: 10165

service:
  enabled: true
  port: 10164
  targetPort: 10164
  portName: metrics
  labels: {}
  annotations: {}
  # Adds prometheus.io/scrape, unless a monitor or OTLP is on: two paths into one store would count twice.
  scrapeAnnotation: true

# The metrics show every tenant's activity, so only these may reach them.
networkPolicy:
  enabled: true
  # Besides the release's own.
  namespaces: [monitoring]
  # Further NetworkPolicy ingress rules, such as an ipBlock for a Prometheus on the host network.
  ingress: []

# These need the Prometheus Operator. Turn on one of the two monitors.
prometheus:
  # kube-prometheus-stack ignores monitors and rules without the label `release: ITS_RELEASE`. The default is the one
  # that the cluster's Prometheus selects. Set it if there are several, or with `helm template` or Argo CD.
  release: ""
  monitor: &monitor
    enabled: false
    namespace: ""
    additionalLabels: {}
    interval: ""
    scrapeTimeout: ""
    scheme: http
    tlsConfig: {}
    basicAuth: {}
    relabelings: []
    metricRelabelings: []
    sampleLimit: 0
  podMonitor: *monitor
  rule:
    enabled: false
    namespace: ""
    additionalLabels: {}

# ConfigMaps for Grafana's sidecar.
grafana:
  dashboards:
    enabled: true
    namespace: ""
    labels:
      grafana_dashboard: "1"
    annotations: {}

otlp:
  # Pushing is on when this is set, as in http://collector.monitoring:4318.
  endpoint: ""
  # http/protobuf or grpc.
  protocol: http/protobuf
  intervalSeconds: 30
  # A Secret whose key holds `name=value,name=value`, with the values percent-encoded.
  headersSecret:
    name: ""
    key: headers
  # A Secret with ca.crt, or with tls.crt and tls.key for a client certificate, or with all three.
  tlsSecret:
    name: ""
    ca: true
    clientCertificate: false
