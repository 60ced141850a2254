apiVersion: v1
kind: Service
metadata:
  {{- include "llm-slo-sidecar.metadata" (list . "" dict) | nindent 2 }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "llm-slo-sidecar.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: sidecar-proxy}
