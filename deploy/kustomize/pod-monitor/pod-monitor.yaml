apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: llm-slo-sidecar
  labels:
    app.kubernetes.io/name: llm-slo-sidecar
    release: kube-prometheus-stack
spec:
  selector:
    matchLabels:
      llm-slo-sidecar/injected: "true"
  podMetricsEndpoints:
    - port: sidecar-admin
      interval: 15s
      relabelings:
        # One job for each workload, because the rules add up a job's replicas as one service.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_controller_kind, __meta_kubernetes_pod_controller_name]
          regex: ReplicaSet;(.+)-[^-]+|StatefulSet;(.+)
          targetLabel: job
          replacement: llm-slo-sidecar/$1$2
