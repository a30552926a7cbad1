profiling: {enabled: true}
hostRootFsMount: {enabled: true}
web:
  configSecret: cpucache-web
prometheus:
  release: stack
  monitor:
    enabled: true
    interval: 15s
    scheme: https
    tlsConfig: {serverName: cpucache, ca: {secret: {name: cpucache-web, key: tls.crt}}}
    sampleLimit: 1000000
  rule:
    enabled: true
