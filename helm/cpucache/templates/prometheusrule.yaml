{{- with .Values.prometheus.rule }}{{ if .enabled }}
{{- $labels := include "cpucache.operatorLabels" (dict "root" $ "labels" .additionalLabels "selector" "ruleSelector") | fromYaml }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "cpucache.metadata" (dict "root" $ "namespace" .namespace "labels" $labels) }}
spec:
  groups:
    {{- range $file := list "recording" "alerts" }}
    {{- (printf "dashboards/rules/%s.yaml" $file | $.Files.Get | fromYaml).groups | toYaml | nindent 4 }}
    {{- end }}
{{- end }}{{ end }}
