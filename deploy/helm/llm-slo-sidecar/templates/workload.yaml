{{- $name := include "llm-slo-sidecar.name" . -}}
{{- $storage := include "llm-slo-sidecar.storage" . -}}
{{- /* A pod's revision label is this name and 11 characters more, and has at most 63. */ -}}
{{- if and (eq $storage "perReplica") (gt (len $name) 52) -}}
{{- fail (printf "%s is too long a name for a StatefulSet: use a shorter release name, or persistence.mode=shared" $name) -}}
{{- end -}}
apiVersion: apps/v1
kind: {{ include "llm-slo-sidecar.kind" . }}
metadata:
  {{- include "llm-slo-sidecar.metadata" (list . "" dict) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if eq $storage "perReplica" }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  # So that the Service has taken in one new pod before the next old one goes.
  minReadySeconds: 10
  # They cannot be changed, so they have no label that a new version would change.
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: sidecar-state}
      spec:
        {{- include "llm-slo-sidecar.claim" . | nindent 8 }}
  {{- else }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- include "llm-slo-sidecar.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "llm-slo-sidecar.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        checksum/config: {{ toYaml .Values.config | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      terminationGracePeriodSeconds: {{ add .Values.shutdown.delaySeconds .Values.shutdown.drainSeconds 15 }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{ toJson .Values.podSecurityContext }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- if eq $storage "shared" }}
      # A new pod starts beside the one that it replaces, so both can mount a ReadWriteOnce volume.
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "llm-slo-sidecar.selector" . | nindent 18 }}
      {{- end }}
      containers:
        - name: llm-slo-sidecar
          image: "{{ required "set image.repository to where you pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /etc/llm-slo-sidecar/config.yaml]
          env:
            {{- $env := dict
              "SIDECAR_UPSTREAM" (required "set upstream to the LLM server's URL, such as http://vllm:8000" .Values.upstream)
              "SIDECAR_LISTEN" "0.0.0.0:8800"
              "SIDECAR_ADMIN_LISTEN" "0.0.0.0:8801"
              "SIDECAR_SHUTDOWN__DELAY" (printf "%ds" (int .Values.shutdown.delaySeconds))
              "SIDECAR_SHUTDOWN__DRAIN" (printf "%ds" (int .Values.shutdown.drainSeconds)) }}
            {{- /* The user's variables replace these, since server-side apply refuses a repeated name. */}}
            {{- range .Values.env }}
            {{- $_ := unset $env .name }}
            - {{ toJson . }}
            {{- end }}
            {{- range $key, $value := $env }}
            - {name: {{ $key }}, value: {{ quote $value }}}
            {{- end }}
          envFrom: {{ toJson .Values.envFrom }}
          ports:
            - {name: sidecar-proxy, containerPort: 8800}
            - {name: sidecar-admin, containerPort: 8801}
          # Not /readyz: with the engine down, callers must still get an error that is counted.
          readinessProbe:
            httpGet: {path: /healthz, port: sidecar-admin}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: sidecar-admin}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: sidecar-config, mountPath: /etc/llm-slo-sidecar, readOnly: true}
            - {name: sidecar-state, mountPath: /var/lib/llm-slo-sidecar}
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: sidecar-config
          configMap: {name: {{ $name }}}
        {{- if eq $storage "shared" }}
        - name: sidecar-state
          persistentVolumeClaim: {claimName: {{ .Values.persistence.existingClaim | default $name | quote }}}
        {{- else if eq $storage "none" }}
        - name: sidecar-state
          emptyDir: {}
        {{- end }}
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
