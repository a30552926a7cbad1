apiVersion: v1
kind: ConfigMap
{{ include "cpucache.metadata" (dict "root" .) }}
data:
  config.yaml: | {{- toYaml .Values.config | nindent 4 }}
