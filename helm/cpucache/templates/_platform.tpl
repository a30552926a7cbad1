{{/* What the pod may do, and how that depends on the cluster and the configuration. */}}

{{- define "cpucache.isOpenShift" -}}
{{ if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}true{{ end }}
{{- end }}

{{/* Only an installer that may create cluster roles is assumed to be able to look around. */}}
{{- define "cpucache.runsOnCriO" -}}
{{- $found := include "cpucache.isOpenShift" . }}
{{- if and (not $found) .Values.rbac.create }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- if dig "status" "nodeInfo" "containerRuntimeVersion" "" . | hasPrefix "cri-o" }}{{ $found = "true" }}{{ end }}
{{- end }}
{{- end }}
{{- $found }}
{{- end }}

{{/* CRI-O's default profile, before late 2025, denies bpf and perf_event_open to a container without SYS_ADMIN. */}}
{{- define "cpucache.podSecurityContext" -}}
{{- $context := deepCopy .Values.securityContext }}
{{- if not $context.seccompProfile }}
{{- $isDenied := and (not .Values.capabilities.sysAdmin) (include "cpucache.runsOnCriO" .) }}
{{- $_ := set $context "seccompProfile" (dict "type" (empty $isDenied | ternary "RuntimeDefault" "Unconfined")) }}
{{- end }}
{{- if and (include "cpucache.profiles" .) (not $context.appArmorProfile) (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}
{{- /* The runtime's profile hides the files of processes that run under another. */}}
{{- $_ := set $context "appArmorProfile" (dict "type" "Unconfined") }}
{{- end }}
{{- toYaml $context }}
{{- end }}

{{- define "cpucache.capabilities" -}}
# To load the eBPF programs and create their maps.
- BPF
# To open counters on every CPU, and attach to the scheduler's tracepoints.
- PERFMON
{{- if .Values.capabilities.sysAdmin }}
# To open counters where perf_event_paranoid is above 2.
- SYS_ADMIN
{{- end }}
{{- if .Values.capabilities.sysResource }}
# To raise the limit on locked memory.
- SYS_RESOURCE
{{- end }}
{{- if include "cpucache.profiles" . }}
# To read the memory maps and the binaries of the processes in a profile.
- SYS_PTRACE
- DAC_READ_SEARCH
{{- end }}
{{- end }}

{{- define "cpucache.profiles" -}}
{{ if (.Values.profiling).enabled }}true{{ end }}
{{- end }}

{{/* Users' names, and the links in an `exe` path, are found in the node's files. */}}
{{- define "cpucache.mountsHostRoot" -}}
{{- $choice := dig "enabled" "auto" (.Values.hostRootFsMount | default dict) | toString }}
{{- $isNeeded := toJson .Values.config.targets | regexMatch `"user":|\{\{ *user *\}\}|"exe":(\[[^\]]*)?"/` }}
{{- if or (eq $choice "true") (and (eq $choice "auto") $isNeeded) }}true{{ end }}
{{- end }}

{{/* Takes `root`, `labels`, and the `selector` by which a Prometheus picks this kind of object. */}}
{{- define "cpucache.operatorLabels" -}}
{{- $release := .root.Values.prometheus.release }}
{{- if and (not $release) .root.Values.rbac.create (.root.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/Prometheus") }}
{{- $wanted := list }}
{{- range (lookup "monitoring.coreos.com/v1" "Prometheus" "" "").items }}
{{- $wanted = append $wanted (dig "spec" $.selector "matchLabels" "release" "" .) | compact | uniq }}
{{- end }}
{{- if eq (len $wanted) 1 }}{{ $release = first $wanted }}{{ end }}
{{- end }}
{{- $labels := deepCopy (.labels | default dict) }}
{{- $isChosen := or (hasKey .root.Values.commonLabels "release") .root.Values.releaseLabel }}
{{- if and $release (or .root.Values.prometheus.release (not $isChosen)) }}{{ $labels = merge $labels (dict "release" $release) }}{{ end }}
{{- toYaml $labels }}
{{- end }}
