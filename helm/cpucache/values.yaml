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
# Adds the label `release: RELEASE`, by which kube-prometheus-stack selects monitors and rules.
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
  seccompProfile:
    type: RuntimeDefault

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
