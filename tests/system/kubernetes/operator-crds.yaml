# Stand-ins for the Prometheus Operator's resources, so that the chart can create them. They check no field.
apiVersion: v1
kind: List
items:
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: podmonitors.monitoring.coreos.com}
    spec:
      <<: &any
        group: monitoring.coreos.com
        scope: Namespaced
        versions:
          - name: v1
            served: true
            storage: true
            schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
      names: {kind: PodMonitor, plural: podmonitors}
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: servicemonitors.monitoring.coreos.com}
    spec: {<<: *any, names: {kind: ServiceMonitor, plural: servicemonitors}}
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: prometheusrules.monitoring.coreos.com}
    spec: {<<: *any, names: {kind: PrometheusRule, plural: prometheusrules}}
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: prometheuses.monitoring.coreos.com}
    spec: {<<: *any, names: {kind: Prometheus, plural: prometheuses}}
