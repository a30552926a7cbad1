{{- define "cpucache.name" -}}
{{ default .Chart.Name .Values.nameOverride | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "cpucache.fullname" -}}
{{- $name := include "cpucache.name" . }}
{{- $full := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) -}}
{{ default $full .Values.fullnameOverride | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "cpucache.namespace" -}}
{{ default .Release.Namespace .Values.namespaceOverride }}
{{- end }}

{{- define "cpucache.serviceAccount" -}}
{{- $fallback := .Values.serviceAccount.create | ternary (include "cpucache.fullname" .) "" -}}
{{ .Values.serviceAccount.name | default $fallback | required "with serviceAccount.create off, set serviceAccount.name" }}
{{- end }}

{{- define "cpucache.image" -}}
{{- $image := .Values.image }}
{{- list (default $image.registry .Values.global.imageRegistry) $image.repository | compact | join "/" }}
{{- printf ":%s" (default .Chart.AppVersion $image.tag) }}{{ with $image.digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "cpucache.selectorLabels" -}}
app.kubernetes.io/name: {{ include "cpucache.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes `root`, and optionally `labels`. The selector's labels cannot be replaced. */}}
{{- define "cpucache.labels" -}}
{{- $labels := include "cpucache.selectorLabels" .root | fromYaml }}
{{- $standard := dict
  "app.kubernetes.io/version" .root.Chart.AppVersion
  "app.kubernetes.io/managed-by" .root.Release.Service
  "helm.sh/chart" (printf "%s-%s" .root.Chart.Name .root.Chart.Version | replace "+" "_") }}
{{- if .root.Values.releaseLabel }}{{ $_ := set $standard "release" .root.Release.Name }}{{ end }}
{{- merge $labels (.labels | default dict) .root.Values.commonLabels $standard | toYaml }}
{{- end }}

{{/* Takes `root`, and optionally `name`, `namespace`, `labels`, `annotations` and `clusterWide`. */}}
{{- define "cpucache.metadata" -}}
metadata:
  name: {{ .name | default (include "cpucache.fullname" .root) }}
  {{- if not .clusterWide }}
  namespace: {{ .namespace | default (include "cpucache.namespace" .root) | quote }}
  {{- end }}
  labels: {{- include "cpucache.labels" . | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- define "cpucache.config" -}}
{{- $config := deepCopy .Values.config }}
{{- if include "cpucache.profiles" . }}{{ $_ := set $config "profiling" (dict "enabled" true) }}{{ end }}
{{- toYaml $config }}
{{- end }}

{{- define "cpucache.pushes" -}}
{{ if or .Values.otlp.endpoint .Values.config.otlp .Values.env.OTEL_EXPORTER_OTLP_ENDPOINT .Values.env.OTEL_EXPORTER_OTLP_METRICS_ENDPOINT }}true{{ end }}
{{- end }}

{{/* Refuses values that would install, and then give no metrics or give them twice. */}}
{{- define "cpucache.validate" -}}
{{- $prometheus := .Values.prometheus }}
{{- if and $prometheus.monitor.enabled $prometheus.podMonitor.enabled }}
{{- fail "prometheus.monitor and prometheus.podMonitor would count everything twice: enable one" }}
{{- end }}
{{- if and $prometheus.monitor.enabled (not .Values.service.enabled) }}
{{- fail "prometheus.monitor needs service.enabled; prometheus.podMonitor does not" }}
{{- end }}
{{- if .Values.config.profiling }}
{{- fail "set profiling.enabled in place of config.profiling: it also grants what profiles need" }}
{{- end }}
{{- if not .Values.web.enabled }}
{{- if include "cpucache.profiles" . }}
{{- fail "profiling.enabled needs web.enabled" }}
{{- end }}
{{- if or $prometheus.monitor.enabled $prometheus.podMonitor.enabled }}
{{- fail "a monitor needs web.enabled" }}
{{- end }}
{{- if not (include "cpucache.pushes" .) }}
{{- fail "with web.enabled off, set otlp.endpoint" }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the `otlp` values. */}}
{{- define "cpucache.otlpVariables" -}}
{{- if .endpoint }}
OTEL_EXPORTER_OTLP_ENDPOINT: {{ quote .endpoint }}
OTEL_EXPORTER_OTLP_PROTOCOL: {{ quote .protocol }}
OTEL_METRIC_EXPORT_INTERVAL: "{{ mul .intervalSeconds 1000 }}"
{{- end }}
{{- if and .tlsSecret.name .tlsSecret.ca }}
OTEL_EXPORTER_OTLP_CERTIFICATE: /etc/cpucache/otlp/ca.crt
{{- end }}
{{- if and .tlsSecret.name .tlsSecret.clientCertificate }}
OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE: /etc/cpucache/otlp/tls.crt
OTEL_EXPORTER_OTLP_CLIENT_KEY: /etc/cpucache/otlp/tls.key
{{- end }}
{{- end }}
