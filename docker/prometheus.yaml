global:
  scrape_interval: 15s
rule_files: [/etc/prometheus/rules/*.yaml]
scrape_configs:
  - job_name: cpucache
    static_configs:
      - targets: [cpucache:10164]
