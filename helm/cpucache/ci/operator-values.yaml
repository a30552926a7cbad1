releaseLabel: true
web:
  configSecret: cpucache-web
prometheus:
  monitor:
    enabled: true
    interval: 15s
    scheme: https
    tlsConfig: {serverName: cpucache, ca: {secret: {name: cpucache-web, key: tls.crt}}}
    sampleLimit: 1000000
  rule:
    enabled: true
