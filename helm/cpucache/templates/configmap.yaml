apiVersion: v1
kind: ConfigMap
{{ include "cpucache.metadata" (dict "root" .) }}
data:
  config.yaml: | {{- include "cpucache.config" . | nindent 4 }}
