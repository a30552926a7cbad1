{{- with .Values.prometheus.rule }}{{ if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "cpucache.metadata" (dict "root" $ "namespace" .namespace "labels" .additionalLabels) }}
spec:
  groups:
    {{- range $file := list "recording" "alerts" }}
    {{- (printf "dashboards/rules/%s.yaml" $file | $.Files.Get | fromYaml).groups | toYaml | nindent 4 }}
    {{- end }}
{{- end }}{{ end }}
