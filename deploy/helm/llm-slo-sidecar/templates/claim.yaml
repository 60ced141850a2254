{{- if and (eq (include "llm-slo-sidecar.storage" .) "shared") (not .Values.persistence.existingClaim) -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "llm-slo-sidecar.metadata" (list . "" dict) | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  {{- include "llm-slo-sidecar.claim" . | nindent 2 }}
{{- end }}
