# An example that runs as it is:
#
#   cpucache check --config config.example.yaml
#   sudo cpucache serve --config config.example.yaml
#
# Every key is optional, and SIGHUP reloads the file. docs/configuration.md is the reference.

# A process belongs to the first entry whose selectors all hold. Without `targets`, every
# process is followed, in a target named after it.
targets:
  # By the name of the main thread, as `ps -o comm` shows it.
  - name: redis
    comm: [redis-server, valkey-server]

  # By executable and command line. A named capture makes one target for each application.
  - name: "java/{{app}}"
    exe: java
    cmdline: '-jar \S*?(?P<app>[\w.-]+)\.jar'

  # By systemd unit, with wildcards. A process that `except` matches goes on to the next entry.
  - name: "{{unit}}"
    unit: [nginx.service, "docker*.service"]
    except: {comm: docker-proxy}
    per_thread: true # series for each thread name too, such as a pool's workers

  # By user: a name or a uid.
  - name: web-scripts
    user: [www-data, 33]

  # By cgroup: a systemd slice, with all that runs in it.
  - name: postgres
    cgroup: /system.slice/system-postgresql.slice
    per_process: false # totals only, with no series for each process

  # By pid: that very process, and never a later one with the same pid.
  - name: init
    pids: 1
    children: false # by default, descendants that match no entry count here too

  # By pod. This needs `serve --kubernetes.node-name`.
  # - name: "{{namespace}}/{{workload}}"
  #   kubernetes: {namespaces: [shop], labels: {app: cart}}

  # All the rest. With this entry every process matches, so none is counted as a descendant.
  # - name: "user/{{user}}"
  #   cgroup: /
  #   per_process: false

# The values below are the defaults.

# Whether hardware events also count while the kernel works for a process.
include_kernel: false

# The built-in counters. Fewer of them take fewer turns on the PMU.
counters: [l1, l2, llc, llc_fill, memory_stall, cycles, instructions, page_faults]

# More counters, such as [branch-misses]. `cpucache events` lists names.
# An event with commas takes quotes: ["cpu/event=0xa3,umask=6,cmask=6,name=l3_stalls/"]
events: []

# Replaces the built-in choice of cache events, for a CPU that cpucache does not know.
# cache_events:
#   l1: {access: r81d0, miss: r08d1}

# Processes with series of their own. The rest count in their target's totals.
max_processes: 2000

# Targets made by name templates. The rest count in the target `other`.
max_targets: 500

# How long the series of a process or container stay after its end. Keep it above the scrape interval.
# With OTLP it is at least twice the push interval.
keep_exited: 2m

# The share of each CPU that reading counters may take. Past it, counts are estimated. `off` never skips a read.
overhead_budget: 0.02

# CPUs on which nothing is counted and which are never interrupted, such as 2-5,8.
exclude_cpus: []

# Serves /debug/pprof/profile: which functions miss. A change takes a restart. See docs/hotspots.md.
profiling: {enabled: false}

# Pushes the metrics to an OpenTelemetry collector as well. See docs/otlp.md.
# otlp:
#   endpoint: http://localhost:4317
#   protocol: grpc
#   interval: 30s
