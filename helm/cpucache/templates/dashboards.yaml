{{- with .Values.grafana.dashboards }}{{ if .enabled }}
{{- $settings := . }}
{{- range $path, $_ := $.Files.Glob "dashboards/*.json" }}
{{- $name := printf "%s-%s" (include "cpucache.fullname" $) (base $path | trimSuffix ".json") }}
---
apiVersion: v1
kind: ConfigMap
{{ include "cpucache.metadata" (merge (dict "root" $ "name" $name) (omit $settings "enabled")) }}
data:
  {{- /* The sidecar puts every chart's files in one folder. */}}
  cpucache-{{ base $path }}: {{ $.Files.Get $path | fromJson | toJson | quote }}
{{- end }}
{{- end }}{{ end }}
