{{- range $kind, $monitor := dict "ServiceMonitor" .Values.prometheus.monitor "PodMonitor" .Values.prometheus.podMonitor }}
{{- if $monitor.enabled }}
{{- $labels := include "cpucache.operatorLabels" (dict "root" $ "labels" $monitor.additionalLabels "selector" (printf "%sSelector" (untitle $kind))) | fromYaml }}
apiVersion: monitoring.coreos.com/v1
kind: {{ $kind }}
{{ include "cpucache.metadata" (dict "root" $ "namespace" $monitor.namespace "labels" $labels) }}
spec:
  jobLabel: app.kubernetes.io/name
  {{- with $monitor.sampleLimit }}
  sampleLimit: {{ int . }}
  {{- end }}
  namespaceSelector:
    matchNames: [{{ include "cpucache.namespace" $ | quote }}]
  selector:
    matchLabels: {{- include "cpucache.selectorLabels" $ | nindent 6 }}
  {{ eq $kind "PodMonitor" | ternary "podMetricsEndpoints" "endpoints" }}:
    - port: {{ $.Values.service.portName }}
      honorLabels: true
      {{- range $key := list "scheme" "interval" "scrapeTimeout" "tlsConfig" "basicAuth" "metricRelabelings" }}
      {{- with get $monitor $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
        # The pod's address changes with each rollout, and means nothing to a person.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
        {{- with $monitor.relabelings }}{{ toYaml . | nindent 8 }}{{ end }}
        # These name the exporter's own pod. They would label the host's series as that pod's, and would rename the
        # workloads' labels where an administrator has turned honorLabels off.
        - action: labeldrop
          regex: namespace|pod|container
{{- end }}
{{- end }}
