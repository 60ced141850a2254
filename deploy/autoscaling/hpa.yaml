# Scales the StatefulSet `vllm`; change that name throughout. It needs prometheus-adapter, with
# adapter-values.yaml. Use this or keda.yaml, never both. With llm-slo-sidecar/keep: deployment,
# change the target's kind too.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: vllm
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: vllm}
  # The warm minimum is the sidecar's autoscaling.min_replicas.
  minReplicas: 1
  maxReplicas: 8
  behavior:
    # A replica takes minutes to get back, so it is given up only after ten quiet ones.
    scaleDown: {stabilizationWindowSeconds: 600}
  metrics:
    - type: External
      external:
        metric:
          name: llm_sidecar_desired_replicas
          selector:
            matchLabels: {workload: vllm}
        # The metric is replicas in all. Value would multiply it by the replicas that there are.
        target: {type: AverageValue, averageValue: "1"}
