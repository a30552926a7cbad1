# Every key of the configuration's version 1, in the forms that people write. Later releases must read it unchanged.
---
targets:
  - name: redis
    comm: [redis-server, valkey-server, -]#no space before this comment, é
  - name: "java/{{app}}"#nor before this one
    exe: [java, "!proxy"]
    cmdline:
      - '-jar (?P<app>\w+)\.jar'
  - name: 1.10
    cgroup: /system.slice/postgresql.service
    <<: &totals {per_process: no}
  - {name: init, pids: "1", children: False, <<: *totals}
  - name: "{{namespace}}/{{workload}}"
    kubernetes:
      namespaces: shop
      labels: {app: cart, tier: 2}
  - name: user/{{user}}
    cgroup: /
include_kernel: on
events: [branch-misses, cpu-clock]
cache_events:
  L1: {access: r81d0, miss: r08d1}
max_processes: 1e+06
max_targets: 50
keep_exited: 1m 30s
overhead_budget: 5%
exclude_cpus: 2-3,8
otlp:
  endpoint: https://collector:4317
  protocol: grpc
  interval: 30s
  timeout: 5s
  compression: none
  headers: {authorization: Bearer token}
  insecure: false
  ca_file: ca.crt
  cert_file: client.crt
  key_file: client.key
  resource_attributes: {team: storage}
