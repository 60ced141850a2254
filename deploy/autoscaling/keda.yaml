# Scales the StatefulSet `vllm` in the namespace `default`. Change both names, here and in the query,
# and Prometheus's address. Use this or hpa.yaml, never both. With
# llm-slo-sidecar/keep: deployment, change the target's kind too.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: vllm
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: vllm}
  # Never 0: with no pod there is no sidecar to see demand. The warm minimum is the sidecar's
  # autoscaling.min_replicas.
  minReplicaCount: 1
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # A replica takes minutes to get back, so it is given up only after ten quiet ones.
        scaleDown: {stabilizationWindowSeconds: 600}
  triggers:
    - type: prometheus
      # The query gives replicas in all. AverageValue divides that by the threshold; Value would
      # also multiply it by the replicas that there are.
      metricType: AverageValue
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        query: max(llm_sidecar:desired_replicas{namespace="default", workload="vllm"})
        threshold: "1"
        # Otherwise a missing series counts as 0, and scales a busy service down.
        ignoreNullValues: "false"
    # The triggers from `sidecar forecast --keda FILE` go here. The highest of them all wins.
