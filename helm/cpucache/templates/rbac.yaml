{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
{{ include "cpucache.metadata" (dict "root" . "name" (include "cpucache.serviceAccount" .) "annotations" .Values.serviceAccount.annotations) }}
automountServiceAccountToken: false
{{- end }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "cpucache.metadata" (dict "root" . "clusterWide" true) }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "cpucache.metadata" (dict "root" . "clusterWide" true) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "cpucache.fullname" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "cpucache.serviceAccount" . }}
    namespace: {{ include "cpucache.namespace" . | quote }}
{{- end }}
