# The exporter for this machine, with Prometheus and Grafana. Open http://localhost:3000 after:
#
#   docker compose --file docker/compose.yaml up --build
#
# Ports are published on loopback only: the metrics show what every user of this machine is running.
name: cpucache

services:
  cpucache:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    image: cpucache:0.1.0
    command: [serve, "--web.listen-address=:10164", --path.rootfs=/host]
    # Users' names, and containers' names. For `exe` paths through links, mount all of `/` at /host.
    volumes:
      - /etc/passwd:/host/etc/passwd:ro
      - /var/lib/docker/containers:/host/var/lib/docker/containers:ro
    # To see the machine's processes, and to report under its name.
    pid: host
    uts: host
    cap_drop: [ALL]
    # BPF loads the programs, and PERFMON opens the counters. Linux 5.10 also needs SYS_RESOURCE, and a kernel with
    # perf_event_paranoid above 2 needs SYS_ADMIN. Docker 20.10 knows neither name, and takes SYS_ADMIN in their place.
    cap_add: [BPF, PERFMON]
    security_opt: ["no-new-privileges:true"]
    read_only: true
    mem_limit: 128m
    ports: ["127.0.0.1:10164:10164"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../dashboards/rules:/etc/prometheus/rules:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.2.0
    environment:
      # A viewer needs no login, and there is no administrator with a default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/workload.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/cpucache.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/cpucache.yaml:ro
      - ../dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped

volumes:
  prometheus:
