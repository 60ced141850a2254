{{- range list "listen" "admin_listen" "shutdown" }}
{{- if hasKey $.Values.config . }}
{{- fail (printf "config.%s would be ignored: the chart sets it. Use the shutdown, service or env values" .) }}
{{- end }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "llm-slo-sidecar.metadata" (list . "" dict) | nindent 2 }}
data:
  config.yaml: |
    {{- toYaml .Values.config | nindent 4 }}
