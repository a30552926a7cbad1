groups:
  - name: cpucache-alerts
    rules:
      # A target that hardly runs can lose a large share of next to nothing.
      - alert: CpucacheSlowedByNeighbour
        expr: |
          rate(cpucache_target_interference_cycles_total{culprit!="other"}[5m])
            / ignoring (culprit) group_left () rate(cpucache_target_cycles_total[5m]) > 0.1
          and ignoring (culprit) rate(cpucache_target_cpu_seconds_total[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.target }} has lost {{ $value | humanizePercentage }} of its cycles to {{ $labels.culprit }}
            on {{ or $labels.node $labels.instance }} for ten minutes.
          description: They share a last-level cache. Move one of them, or pin them to CPUs with different caches.

      # All three must hold, since any one alone happens daily: it is busy, it misses more, and that slows it.
      - alert: CpucacheWorkloadSlowedByMisses
        expr: |
          (
            avg by (target, family) (target:cpucache_misses_per_thousand_instructions:ratio_rate5m{level="llc"}) > 1
          ) / (
            avg by (target, family) (
              avg_over_time(target:cpucache_misses_per_thousand_instructions:ratio_rate5m{level="llc"}[1h] offset 1d)
            ) > 0
          ) > 2
          and
            avg by (target, family) (target:cpucache_instructions_per_cycle:ratio_rate5m)
            < 0.75 * avg by (target, family) (
              avg_over_time(target:cpucache_instructions_per_cycle:ratio_rate5m[1h] offset 1d)
            )
          and
            sum by (target, family) (target:cpucache_cpu_seconds:rate5m) > 0.5
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.target }} misses the last-level cache {{ $value | printf "%.1f" }} times as often as yesterday.'
          description: Its IPC is down by over a quarter. Look for a rollout, or a new neighbour in the fleet dashboard.

      - alert: CpucacheExporterDown
        expr: up{job=~".*cpucache.*"} == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: cpucache on {{ or $labels.node $labels.instance }} cannot be scraped.
          description: Read its log, and check that the NetworkPolicy admits Prometheus.

      # A machine that has no PMU or no such event is not at fault, and a release was asked for.
      - alert: CpucacheCountersFailing
        expr: |
          count by (job, instance, node, reason) (
            cpucache_counter_available{reason=~"no_permission|never_scheduled|always_zero"}
          )
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value }} counters on {{ or $labels.node $labels.instance }} do not count: {{ $labels.reason }}.'
          description: Run `cpucache doctor` there for the remedy.

      - alert: CpucacheLosingCounts
        expr: rate(cpucache_sampler_map_overflows_total[5m]) + rate(cpucache_sampler_lost_events_total[5m]) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: cpucache on {{ or $labels.node $labels.instance }} keeps losing track of processes.
          description: Their counts are missing from their targets. Check that the exporter is not starved of CPU.

      - alert: CpucachePodWatchDown
        expr: cpucache_kubernetes_watch_up == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: cpucache on {{ or $labels.node $labels.instance }} cannot watch its pods.
          description: New pods get no names. Its log says whether the API server is away or refuses it.
