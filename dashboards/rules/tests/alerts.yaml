rule_files: [../alerts.yaml]
evaluation_interval: 5m
tests:
  - name: only a busy workload that misses more and runs slower is reported
    interval: 5m
    input_series:
      - {series: 'target:cpucache_misses_per_thousand_instructions:ratio_rate5m{target="slowed", level="llc"}', values: 2x299 6x12}
      - {series: 'target:cpucache_instructions_per_cycle:ratio_rate5m{target="slowed"}', values: 2x299 1x12}
      - {series: 'target:cpucache_cpu_seconds:rate5m{target="slowed"}', values: 2x312}
      - {series: 'target:cpucache_misses_per_thousand_instructions:ratio_rate5m{target="unharmed", level="llc"}', values: 2x299 6x12}
      - {series: 'target:cpucache_instructions_per_cycle:ratio_rate5m{target="unharmed"}', values: 2x312}
      - {series: 'target:cpucache_cpu_seconds:rate5m{target="unharmed"}', values: 2x312}
      - {series: 'target:cpucache_misses_per_thousand_instructions:ratio_rate5m{target="idle", level="llc"}', values: 2x299 6x12}
      - {series: 'target:cpucache_instructions_per_cycle:ratio_rate5m{target="idle"}', values: 2x299 1x12}
      - {series: 'target:cpucache_cpu_seconds:rate5m{target="idle"}', values: 0.01x312}
    alert_rule_test:
      - {alertname: CpucacheWorkloadSlowedByMisses, eval_time: 25h20m, exp_alerts: []}
      - alertname: CpucacheWorkloadSlowedByMisses
        eval_time: 26h
        exp_alerts:
          - exp_labels: {severity: warning, target: slowed}
            exp_annotations:
              summary: slowed misses the last-level cache 3.0 times as often as yesterday.
              description: Its IPC is down by over a quarter. Look for a rollout, or a new neighbour in the fleet dashboard.

  - name: a lasting loss to a neighbour is reported with no history, and a small, brief or idle one is not
    interval: 1m
    input_series:
      - {series: 'cpucache_target_cycles_total{instance="a", target="cart"}', values: 0+1000x20}
      - {series: 'cpucache_target_cpu_seconds_total{instance="a", target="cart"}', values: 0+60x20}
      - {series: 'cpucache_target_interference_cycles_total{instance="a", target="cart", culprit="scan"}', values: 0+250x20}
      - {series: 'cpucache_target_interference_cycles_total{instance="a", target="cart", culprit="small"}', values: 0+50x20}
      - {series: 'cpucache_target_interference_cycles_total{instance="a", target="cart", culprit="brief"}', values: 0x16 300+300x3}
      - {series: 'cpucache_target_interference_cycles_total{instance="a", target="cart", culprit="other"}', values: 0+250x20}
      - {series: 'cpucache_target_cycles_total{instance="a", target="idle"}', values: 0+10x20}
      - {series: 'cpucache_target_cpu_seconds_total{instance="a", target="idle"}', values: 0+0.6x20}
      - {series: 'cpucache_target_interference_cycles_total{instance="a", target="idle", culprit="scan"}', values: 0+5x20}
    alert_rule_test:
      - {alertname: CpucacheSlowedByNeighbour, eval_time: 10m, exp_alerts: []}
      - alertname: CpucacheSlowedByNeighbour
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, target: cart, culprit: scan}
            exp_annotations:
              summary: cart has lost 25% of its cycles to scan on a for ten minutes.
              description: They share a last-level cache. Move one of them, or pin them to CPUs with different caches.

  - name: lasting faults are reported, and a missing PMU or a brief fault is not
    interval: 1m
    input_series:
      - {series: 'up{job="cpucache", node="down"}', values: 0x60}
      - {series: 'up{job="cpucache", node="brief"}', values: 1x50 0x9}
      - {series: 'up{job="other", node="down"}', values: 0x60}
      - {series: 'cpucache_counter_available{node="refused", counter="cycles", reason="no_permission"}', values: 0x60}
      - {series: 'cpucache_counter_available{node="virtual", counter="cycles", reason="no_pmu"}', values: 0x60}
      - {series: 'cpucache_counter_available{node="well", counter="cycles"}', values: 1x60}
      - {series: 'cpucache_sampler_map_overflows_total{node="losing"}', values: 0x60}
      - {series: 'cpucache_sampler_lost_events_total{node="losing"}', values: 0+5x60}
      - {series: 'cpucache_sampler_map_overflows_total{node="brief"}', values: 0x50 9x9}
      - {series: 'cpucache_sampler_lost_events_total{node="brief"}', values: 0x60}
      - {series: 'cpucache_kubernetes_watch_up{node="cut-off"}', values: 0x60}
      - {series: 'cpucache_kubernetes_watch_up{node="well"}', values: 1x60}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="CpucacheExporterDown", node="down"}', value: 1}
          - {labels: '{alertname="CpucacheCountersFailing", node="refused"}', value: 1}
          - {labels: '{alertname="CpucacheLosingCounts", node="losing"}', value: 1}
          - {labels: '{alertname="CpucachePodWatchDown", node="cut-off"}', value: 1}
