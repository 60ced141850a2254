{{ include "llm-slo-sidecar.outgoing" . }}
