# Software events stand in for the cache events, so that the cache panels have known answers on any machine.
config:
  targets:
    - {name: "picked/{{workload}}", kubernetes: {namespaces: [shop], labels: {app: cart}}}
    - {name: "{{namespace}}/{{workload}}", kubernetes: {}, per_process: false}
    - {name: host, cgroup: [/], per_process: false}
  cache_events:
    l1: &faults {access: page-faults, miss: minor-faults}
    l2: *faults
    llc: *faults
