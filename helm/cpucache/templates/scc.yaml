{{- if and .Values.rbac.create (include "cpucache.isOpenShift" .) }}
# OpenShift admits a pod only under a constraint that allows all it asks for. This one allows no more than that.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
{{ include "cpucache.metadata" (dict "root" . "clusterWide" true) }}
users: ["system:serviceaccount:{{ include "cpucache.namespace" . }}:{{ include "cpucache.serviceAccount" . }}"]
allowHostPID: true
allowHostIPC: false
allowHostNetwork: false
allowHostPorts: false
allowPrivilegedContainer: false
readOnlyRootFilesystem: true
allowedCapabilities: {{- include "cpucache.capabilities" . | fromYamlArray | toYaml | nindent 2 }}
seccompProfiles: ["*"]
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
{{- $volumes := list "configMap" "projected" "secret" }}
{{- if include "cpucache.mountsHostRoot" . }}{{ $volumes = append $volumes "hostPath" }}{{ end }}
{{- range .Values.extraVolumes }}{{ $volumes = concat $volumes (keys (omit . "name")) }}{{ end }}
allowHostDirVolumePlugin: {{ has "hostPath" $volumes }}
volumes: {{ uniq $volumes | toJson }}
{{- end }}
