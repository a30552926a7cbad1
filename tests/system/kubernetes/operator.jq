# Turns a PodMonitor into a Prometheus configuration, with the target labels that the Prometheus Operator adds.
def meta: "__meta_kubernetes_pod_" + gsub("\\W"; "_");
def copy($from; $to): {source_labels: [$from], target_label: $to};
def keep($from; $value): {action: "keep", source_labels: [$from], regex: $value};
def snake_case: with_entries(.key |= gsub("(?<capital>[A-Z])"; "_" + (.capital | ascii_downcase)));

.spec | .podMetricsEndpoints[0] as $endpoint | {
  global: {scrape_interval: "1s", evaluation_interval: "2s"},
  rule_files: ["rules.json"],
  scrape_configs: [{
    job_name: "podmonitor",
    honor_labels: $endpoint.honorLabels,
    kubernetes_sd_configs: [{role: "pod", kubeconfig_file: env.KUBECONFIG, namespaces: {names: .namespaceSelector.matchNames}}],
    relabel_configs: [
      (.selector.matchLabels | to_entries[] | keep("label_" + .key | meta; .value)),
      keep("container_port_name" | meta; $endpoint.port),
      copy("__meta_kubernetes_namespace"; "namespace"),
      copy("name" | meta; "pod"),
      copy("container_name" | meta; "container"),
      copy("label_" + .jobLabel | meta; "job"),
      ($endpoint.relabelings[] | snake_case)
    ]
  }]
}
