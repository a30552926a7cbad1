web:
  enabled: false
otlp:
  endpoint: https://collector.monitoring:4317
  protocol: grpc
  headersSecret: {name: otlp-headers}
  tlsSecret: {name: otlp-tls, clientCertificate: true}
capabilities: {sysAdmin: true, sysResource: true}
