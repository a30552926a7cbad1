# An OpenTelemetry Collector pipeline that takes cpucache's pushes and passes them to a store.
#
# STORE_ENDPOINT is the store's OTLP/HTTP address:
#   Prometheus 3, with --web.enable-otlp-receiver               http://prometheus:9090/api/v1/otlp
#   VictoriaMetrics, with -opentelemetry.usePrometheusNaming    http://victoriametrics:8428/opentelemetry
#
# It listens on every interface, without TLS or a password, as suits a private container network.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

exporters:
  otlp_http:
    endpoint: ${env:STORE_ENDPOINT}
    # cpucache's requests are large already, and each push holds all that the one before did,
    # so batching gains nothing and a long backlog is not worth its memory.
    sending_queue:
      queue_size: 200
    retry_on_failure:
      max_elapsed_time: 1m

service:
  pipelines:
    metrics:
      receivers: [otlp]
      exporters: [otlp_http]
