{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "cpucache.metadata" (dict "root" .) }}
spec:
  podSelector:
    matchLabels: {{- include "cpucache.selectorLabels" . | nindent 6 }}
  # A pod's own node is always admitted, and with it the kubelet's probes.
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchExpressions:
              - key: kubernetes.io/metadata.name
                operator: In
                values: {{ prepend .Values.networkPolicy.namespaces (include "cpucache.namespace" .) | uniq | toJson }}
      ports:
        - port: {{ .Values.service.targetPort }}
    {{- with .Values.networkPolicy.ingress }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
