{{/* A Service name has at most 63 characters. */}}
{{- define "llm-slo-sidecar.name" -}}
{{- $name := ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "llm-slo-sidecar.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* Takes (list ROOT SUFFIX EXTRA_LABELS). */}}
{{- define "llm-slo-sidecar.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "llm-slo-sidecar.name" $root }}{{ with index . 1 }}-{{ . | replace "_" "-" }}{{ end }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "llm-slo-sidecar.selector" $root | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  {{- range $key, $value := index . 2 }}
  {{ $key }}: {{ $value | toString | quote }}
  {{- end }}
{{- end -}}
