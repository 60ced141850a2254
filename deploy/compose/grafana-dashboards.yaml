apiVersion: 1
providers:
  - name: llm-slo-sidecar
    folder: LLM sidecar
    type: file
    options: {path: /etc/grafana/dashboards}
