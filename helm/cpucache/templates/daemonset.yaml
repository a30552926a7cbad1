{{- include "cpucache.validate" . -}}
{{- $mountsHostRoot := include "cpucache.mountsHostRoot" . -}}
apiVersion: apps/v1
kind: DaemonSet
{{ include "cpucache.metadata" (dict "root" . "annotations" .Values.daemonsetAnnotations) }}
spec:
  selector:
    matchLabels: {{- include "cpucache.selectorLabels" . | nindent 6 }}
  updateStrategy: {{- toYaml .Values.updateStrategy | nindent 4 }}
  template:
    metadata:
      labels: {{- include "cpucache.labels" (dict "root" . "labels" .Values.podLabels) | nindent 8 }}
      annotations: {{- merge (dict "checksum/config" (include "cpucache.config" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      # To list the processes that are already running, and to report the node's own pids.
      hostPID: true
      serviceAccountName: {{ include "cpucache.serviceAccount" . }}
      automountServiceAccountToken: true
      enableServiceLinks: false
      securityContext: {{- include "cpucache.podSecurityContext" . | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with concat .Values.global.imagePullSecrets .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ if kindIs "map" . }}{{ quote .name }}{{ else }}{{ quote . }}{{ end }}
        {{- end }}
      {{- end }}
      containers:
        - name: cpucache
          image: {{ include "cpucache.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/cpucache/config/config.yaml
            - --web.probe-address=:{{ .Values.web.probePort }}
            {{- if .Values.web.enabled }}
            - --web.listen-address=:{{ .Values.service.targetPort }}
            {{- if .Values.web.configSecret }}
            - --web.config.file=/etc/cpucache/web/web-config.yaml
            {{- end }}
            {{- else }}
            - --web.disable
            {{- end }}
            {{- if $mountsHostRoot }}
            - --path.rootfs=/host
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: CPUCACHE_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- with .Values.otlp.headersSecret }}{{ if .name }}
            - name: OTEL_EXPORTER_OTLP_HEADERS
              valueFrom:
                secretKeyRef: {{- toYaml . | nindent 18 }}
            {{- end }}{{ end }}
            {{- range $name, $value := merge (dict) .Values.env (include "cpucache.otlpVariables" .Values.otlp | fromYaml) }}
            - name: {{ $name }}
              value: {{ quote $value }}
            {{- end }}
          {{- if .Values.web.enabled }}
          ports:
            - name: {{ .Values.service.portName }}
              containerPort: {{ .Values.service.targetPort }}
          {{- end }}
          {{- /* The probe port is not declared, so that pod discovery finds one target. */}}
          startupProbe:
            httpGet: {path: /readyz, port: {{ .Values.web.probePort }}}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: {{ .Values.web.probePort }}}
            {{- toYaml .Values.livenessProbe | nindent 12 }}
          readinessProbe:
            httpGet: {path: /readyz, port: {{ .Values.web.probePort }}}
            {{- toYaml .Values.readinessProbe | nindent 12 }}
          {{- $resources := deepCopy .Values.resources }}
          {{- if and (include "cpucache.profiles" .) (dig "limits" "memory" "" $resources) }}
          {{- $_ := set $resources.limits "memory" (.Values.profiling.memoryLimit | default "640Mi") }}
          {{- end }}
          resources: {{- toYaml $resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            readOnlyRootFilesystem: true
            {{- if not .Values.capabilities.sysAdmin }}
            # Some versions of Kubernetes refuse this beside SYS_ADMIN.
            allowPrivilegeEscalation: false
            {{- end }}
            capabilities:
              drop: [ALL]
              add: {{- include "cpucache.capabilities" . | nindent 16 }}
          {{- $secrets := dict "web" .Values.web.configSecret "otlp" .Values.otlp.tlsSecret.name }}
          volumeMounts:
            - {name: config, mountPath: /etc/cpucache/config, readOnly: true}
            {{- range $name, $secret := $secrets }}{{ if $secret }}
            - {name: {{ $name }}, mountPath: /etc/cpucache/{{ $name }}, readOnly: true}
            {{- end }}{{ end }}
            {{- if $mountsHostRoot }}
            - {name: host-root, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "cpucache.fullname" . }}
        {{- range $name, $secret := $secrets }}{{ if $secret }}
        - name: {{ $name }}
          secret:
            secretName: {{ quote $secret }}
        {{- end }}{{ end }}
        {{- if $mountsHostRoot }}
        - name: host-root
          hostPath: {path: /}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
