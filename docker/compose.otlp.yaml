# Pushes through an OpenTelemetry Collector in place of the scrape. Both into one store would count twice.
#
#   docker compose --file docker/compose.yaml --file docker/compose.otlp.yaml up --build
services:
  cpucache:
    environment:
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
      OTEL_METRIC_EXPORT_INTERVAL: "15000"

  collector:
    image: otel/opentelemetry-collector:0.152.0
    environment:
      STORE_ENDPOINT: http://prometheus:9090/api/v1/otlp
    volumes:
      - ./otel-collector.yaml:/etc/otelcol/config.yaml:ro
    restart: unless-stopped

  prometheus:
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.enable-otlp-receiver
    volumes:
      - ./prometheus-otlp.yaml:/etc/prometheus/prometheus.yml:ro
