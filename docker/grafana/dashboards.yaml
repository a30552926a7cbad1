apiVersion: 1
providers:
  - name: cpucache
    options:
      path: /etc/grafana/dashboards
