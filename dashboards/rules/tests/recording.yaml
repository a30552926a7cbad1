rule_files: [../recording.yaml]
evaluation_interval: 1m
tests:
  - name: a Job that is over before its first scrape shows its whole count, once
    input_series:
      - {series: 'cpucache_build_info{instance="a"}', values: 1x30}
      - {series: 'cpucache_cpu_info{instance="a", family="zen4"}', values: 1x30}
      - {series: 'cpucache_container_cpu_seconds_total{instance="a", pod="job"}', values: _x10 6000 6000 stale}
    promql_expr_test:
      - expr: container:cpucache_cpu_seconds:rate5m
        eval_time: 10m
        exp_samples: [{labels: 'container:cpucache_cpu_seconds:rate5m{instance="a", pod="job", family="zen4"}', value: 20}]
      - expr: sum(sum_over_time(container:cpucache_cpu_seconds:rate5m[30m])) * 60
        eval_time: 30m
        exp_samples: [{labels: "{}", value: 6000}]

  - name: a Job just after the exporter's start shows too
    input_series:
      - {series: 'process_start_time_seconds{instance="a"}', values: _x10 590x9}
      - {series: 'cpucache_cpu_info{instance="a", family="zen4"}', values: _x10 1x9}
      - {series: 'cpucache_container_cpu_seconds_total{instance="a", pod="job"}', values: _x10 6000 6000 stale}
    promql_expr_test:
      - expr: sum(container:cpucache_cpu_seconds:rate5m)
        eval_time: 13m
        exp_samples: [{labels: "{}", value: 20}]

  # Each target counts 10 a second throughout, on top of a large count from the past.
  - name: restarts and gaps make no spike
    input_series:
      # The exporter's pod is replaced, and the chart gives the new one the same `instance`.
      - {series: 'cpucache_target_cpu_seconds_total{instance="replaced"}', values: 1e9+600x10 stale 900+600x18}
      - {series: 'cpucache_build_info{instance="replaced"}', values: 1x10 stale 1x18}
      - {series: 'cpucache_cpu_info{instance="replaced"}', values: 1x10 stale 1x18}
      - {series: 'process_start_time_seconds{instance="replaced"}', values: -1e8+0x10 stale 630x18}
      # A failed scrape, and soon afterwards a restart at the same address.
      - {series: 'cpucache_target_cpu_seconds_total{instance="restarted"}', values: 1e9+600x7 stale 1000005400 1000006000 300+600x19}
      - {series: 'cpucache_build_info{instance="restarted"}', values: 1x7 stale 1x21}
      - {series: 'cpucache_cpu_info{instance="restarted"}', values: 1x7 stale 1x21}
      - {series: 'process_start_time_seconds{instance="restarted"}', values: -1e8+0x7 stale -1e8 -1e8 630x19}
      # Prometheus finds an exporter that has run for years.
      - {series: 'cpucache_target_cpu_seconds_total{instance="found"}', values: _x10 1e9+600x20}
      - {series: 'cpucache_build_info{instance="found"}', values: _x10 1x20}
      - {series: 'cpucache_cpu_info{instance="found"}', values: _x10 1x20}
      - {series: 'process_start_time_seconds{instance="found"}', values: _x10 -1e8+0x20}
    promql_expr_test:
      - expr: round(max_over_time(target:cpucache_cpu_seconds:rate5m[30m]))
        eval_time: 30m
        exp_samples:
          - {labels: '{instance="replaced"}', value: 10}
          - {labels: '{instance="restarted"}', value: 10}
          - {labels: '{instance="found"}', value: 10}

  - name: a counter that comes back from a release makes no spike, and a new target's counts in full
    input_series:
      - {series: cpucache_build_info, values: 1x30}
      - {series: cpucache_cpu_info, values: 1x30}
      - {series: 'cpucache_target_cpu_seconds_total{target="old"}', values: 0+60x30}
      - {series: 'cpucache_target_reads_total{target="old", level="l1", kind="miss"}', values: 1e9+600x5 stale _x9 1000003000+600x14}
      - {series: 'cpucache_target_cpu_seconds_total{target="new"}', values: _x20 1x10}
      - {series: 'cpucache_target_reads_total{target="new", level="l1", kind="miss"}', values: _x20 900x10}
    promql_expr_test:
      - expr: max by (target) (round(max_over_time(target:cpucache_reads:rate5m[30m])))
        eval_time: 30m
        exp_samples: [{labels: '{target="old"}', value: 10}, {labels: '{target="new"}', value: 3}]

  - name: hosts that have only a job and an instance stay apart
    input_series:
      - {series: 'cpucache_cpu_info{job="cpucache", instance="a"}', values: 1x10}
      - {series: 'cpucache_cpu_info{job="cpucache", instance="b"}', values: 1x10}
      - {series: 'cpucache_target_cpu_seconds_total{job="cpucache", instance="a", target="db"}', values: 0+60x10}
      - {series: 'cpucache_target_cpu_seconds_total{job="cpucache", instance="b", target="db"}', values: 0+120x10}
    promql_expr_test:
      - expr: sum by (instance) (target:cpucache_cpu_seconds:rate5m)
        eval_time: 10m
        exp_samples: [{labels: '{instance="a"}', value: 1}, {labels: '{instance="b"}', value: 2}]

  - name: a ratio needs both halves, in the right order
    input_series:
      - {series: "cpucache_cpu_info", values: 1x10}
      - {series: 'cpucache_target_reads_total{target="sound", level="llc", kind="access"}', values: 0+2400x10}
      - {series: 'cpucache_target_reads_total{target="sound", level="llc", kind="miss"}', values: 0+600x10}
      - {series: 'cpucache_target_instructions_total{target="sound"}', values: 0+120000x10}
      - {series: 'cpucache_target_cycles_total{target="sound"}', values: 0+60000x10}
      - {series: 'cpucache_target_reads_total{target="half", level="llc", kind="miss"}', values: 0+600x10}
      - {series: 'cpucache_target_reads_total{target="inverted", level="llc", kind="access"}', values: 0+300x10}
      - {series: 'cpucache_target_reads_total{target="inverted", level="llc", kind="miss"}', values: 0+600x10}
      - {series: 'cpucache_target_instructions_total{target="idle"}', values: 5x10}
      - {series: 'cpucache_target_cycles_total{target="idle"}', values: 5x10}
    promql_expr_test:
      - expr: target:cpucache_hits:rate5m * 1
        eval_time: 10m
        exp_samples: [{labels: '{target="sound", level="llc"}', value: 30}]
      - expr: target:cpucache_misses_per_access:ratio_rate5m * 1
        eval_time: 10m
        exp_samples: [{labels: '{target="sound", level="llc"}', value: 0.25}]
      - expr: target:cpucache_misses_per_thousand_instructions:ratio_rate5m * 1
        eval_time: 10m
        exp_samples: [{labels: '{target="sound", level="llc"}', value: 5}]
      - expr: target:cpucache_instructions_per_cycle:ratio_rate5m * 1
        eval_time: 10m
        exp_samples: [{labels: '{target="sound"}', value: 2}]
