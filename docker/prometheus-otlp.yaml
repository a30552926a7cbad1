rule_files: [/etc/prometheus/rules/*.yaml]
