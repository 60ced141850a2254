{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "llm-slo-sidecar.metadata" (list . "" .Values.prometheusLabels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "llm-slo-sidecar.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: sidecar-admin
      interval: {{ .Values.podMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: llm-slo-sidecar/{{ .Release.Name }}}
{{- end }}

{{- if .Values.rules.enabled }}
{{- range $path, $_ := .Files.Glob "alerts/*.rules.yml" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "llm-slo-sidecar.metadata" (list $ (base $path | trimSuffix ".rules.yml") $.Values.prometheusLabels) | nindent 2 }}
spec:
  {{- $.Files.Get $path | fromYaml | toYaml | nindent 2 }}
{{- else }}
{{- fail "the chart has no rule files: its alerts link must lead to the repository's alerts folder. To move the chart, use helm package" }}
{{- end }}
{{- end }}

{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "llm-slo-sidecar.metadata" (list $ (base $path | trimSuffix ".json") $.Values.dashboards.labels) | nindent 2 }}
data:
  {{- /* Grafana puts every ConfigMap's files in one folder, so the name must be ours alone. */}}
  llm-slo-sidecar-{{ base $path }}: {{ $.Files.Get $path | mustFromJson | toRawJson | quote }}
{{- else }}
{{- fail "the chart has no dashboards: its dashboards link must lead to the repository's dashboards folder. To move the chart, use helm package" }}
{{- end }}
{{- end }}
