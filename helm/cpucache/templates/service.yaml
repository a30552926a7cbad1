{{- if and .Values.web.enabled .Values.service.enabled }}
{{- $annotations := deepCopy .Values.service.annotations }}
{{- $hasOtherPath := or .Values.prometheus.monitor.enabled .Values.prometheus.podMonitor.enabled (include "cpucache.pushes" .) }}
{{- if and .Values.service.scrapeAnnotation (not $hasOtherPath) }}
{{- $_ := merge $annotations (dict "prometheus.io/scrape" "true") }}
{{- end }}
apiVersion: v1
kind: Service
{{ include "cpucache.metadata" (dict "root" . "labels" .Values.service.labels "annotations" $annotations) }}
spec:
  # Each pod knows only its own node, so there is nothing to balance.
  clusterIP: None
  selector: {{- include "cpucache.selectorLabels" . | nindent 4 }}
  ports:
    - name: {{ .Values.service.portName }}
      port: {{ .Values.service.port }}
      targetPort: {{ .Values.service.portName }}
{{- end }}
