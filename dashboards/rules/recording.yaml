# Written by `cargo run -p cpucache-dashboards`: edit crates/dashboards.
groups:
  - name: cpucache-target
    rules:
      - record: target:cpucache_reads:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_target_reads_total[5m])
              unless ignoring (level, kind, event) cpucache_target_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_target_reads_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: target:cpucache_cycles:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_target_cycles_total[5m])
              unless ignoring (level, kind, event) cpucache_target_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_target_cycles_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: target:cpucache_instructions:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_target_instructions_total[5m])
              unless ignoring (level, kind, event) cpucache_target_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_target_instructions_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: target:cpucache_memory_stall_cycles:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_target_memory_stall_cycles_total[5m])
              unless ignoring (level, kind, event) cpucache_target_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_target_memory_stall_cycles_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: target:cpucache_llc_fill_bytes:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_target_llc_fill_bytes_total[5m])
              unless ignoring (level, kind, event) cpucache_target_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_target_llc_fill_bytes_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: target:cpucache_cpu_seconds:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_target_cpu_seconds_total[5m])
              unless ignoring (level, kind, event) cpucache_target_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_target_cpu_seconds_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: target:cpucache_runqueue_wait_seconds:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_target_runqueue_wait_seconds_total[5m])
              unless ignoring (level, kind, event) cpucache_target_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_target_runqueue_wait_seconds_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: target:cpucache_migrations:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_target_migrations_total[5m])
              unless ignoring (level, kind, event) cpucache_target_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_target_migrations_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: target:cpucache_context_switches:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_target_context_switches_total[5m])
              unless ignoring (level, kind, event) cpucache_target_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_target_context_switches_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: target:cpucache_page_faults:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_target_page_faults_total[5m])
              unless ignoring (level, kind, event) cpucache_target_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_target_page_faults_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: target:cpucache_events:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_target_events_total[5m])
              unless ignoring (level, kind, event) cpucache_target_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_target_events_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: target:cpucache_hits:rate5m
        expr: |
          target:cpucache_reads:rate5m{kind="access"} - ignoring (kind) target:cpucache_reads:rate5m{kind="miss"} >= 0
      - record: target:cpucache_misses_per_access:ratio_rate5m
        expr: |
          target:cpucache_reads:rate5m{kind="miss"} / ignoring (kind) (target:cpucache_reads:rate5m{kind="access"} > 0) <= 1
      - record: target:cpucache_misses_per_thousand_instructions:ratio_rate5m
        expr: |
          1000 * sum without (kind) (target:cpucache_reads:rate5m{kind="miss"}) / ignoring (level) group_left () (target:cpucache_instructions:rate5m > 0)
      - record: target:cpucache_instructions_per_cycle:ratio_rate5m
        expr: |
          target:cpucache_instructions:rate5m / (target:cpucache_cycles:rate5m > 0)
  - name: cpucache-container
    rules:
      - record: container:cpucache_reads:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_container_reads_total[5m])
              unless ignoring (level, kind, event) cpucache_container_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_container_reads_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: container:cpucache_cycles:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_container_cycles_total[5m])
              unless ignoring (level, kind, event) cpucache_container_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_container_cycles_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: container:cpucache_instructions:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_container_instructions_total[5m])
              unless ignoring (level, kind, event) cpucache_container_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_container_instructions_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: container:cpucache_memory_stall_cycles:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_container_memory_stall_cycles_total[5m])
              unless ignoring (level, kind, event) cpucache_container_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_container_memory_stall_cycles_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: container:cpucache_llc_fill_bytes:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_container_llc_fill_bytes_total[5m])
              unless ignoring (level, kind, event) cpucache_container_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_container_llc_fill_bytes_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: container:cpucache_cpu_seconds:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_container_cpu_seconds_total[5m])
              unless ignoring (level, kind, event) cpucache_container_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_container_cpu_seconds_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: container:cpucache_runqueue_wait_seconds:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_container_runqueue_wait_seconds_total[5m])
              unless ignoring (level, kind, event) cpucache_container_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_container_runqueue_wait_seconds_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: container:cpucache_migrations:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_container_migrations_total[5m])
              unless ignoring (level, kind, event) cpucache_container_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_container_migrations_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: container:cpucache_context_switches:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_container_context_switches_total[5m])
              unless ignoring (level, kind, event) cpucache_container_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_container_context_switches_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: container:cpucache_page_faults:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_container_page_faults_total[5m])
              unless ignoring (level, kind, event) cpucache_container_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_container_page_faults_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: container:cpucache_events:rate5m
        expr: |
          (
            # A new series counts in full, so that a brief Job shows,
            max_over_time(cpucache_container_events_total[5m])
              unless ignoring (level, kind, event) cpucache_container_cpu_seconds_total offset 5m
              # but not if it only seems new because its exporter went unheard.
              and on (job, instance, node) (cpucache_build_info offset 5m or min_over_time(process_start_time_seconds[5m]) > time() - 300)
            or increase(cpucache_container_events_total[5m])
          ) / 300
          * on (job, instance, node) group_left (family) topk by (job, instance, node) (1, last_over_time(cpucache_cpu_info[5m]))
      - record: container:cpucache_hits:rate5m
        expr: |
          container:cpucache_reads:rate5m{kind="access"} - ignoring (kind) container:cpucache_reads:rate5m{kind="miss"} >= 0
      - record: container:cpucache_misses_per_access:ratio_rate5m
        expr: |
          container:cpucache_reads:rate5m{kind="miss"} / ignoring (kind) (container:cpucache_reads:rate5m{kind="access"} > 0) <= 1
      - record: container:cpucache_misses_per_thousand_instructions:ratio_rate5m
        expr: |
          1000 * sum without (kind) (container:cpucache_reads:rate5m{kind="miss"}) / ignoring (level) group_left () (container:cpucache_instructions:rate5m > 0)
      - record: container:cpucache_instructions_per_cycle:ratio_rate5m
        expr: |
          container:cpucache_instructions:rate5m / (container:cpucache_cycles:rate5m > 0)
