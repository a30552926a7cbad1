apiVersion: v2
name: cpucache
description: Tells which pod is missing the CPU's caches, and who suffers beside it
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.24.0-0"
keywords: [prometheus, exporter, opentelemetry, cpu, cache, ebpf]
