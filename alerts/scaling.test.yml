rule_files: [scaling.rules.yml]
evaluation_interval: 15s

tests:
  - name: from the first scrape, with nothing known, it is the warm minimum
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_saturation_requests{job="llm-slo-sidecar/vllm", namespace="prod", instance="a", state="running"}', values: 0x60}
      - {series: 'llm_sidecar_saturation_requests{job="llm-slo-sidecar/vllm", namespace="prod", instance="a", state="queued"}', values: 0x60}
      - {series: 'llm_sidecar_upstream_up{job="llm-slo-sidecar/vllm", namespace="prod", instance="a", upstream="e"}', values: 1x60}
      - {series: 'llm_sidecar_service_time_seconds{job="llm-slo-sidecar/vllm", namespace="prod", instance="a"}', values: 0x60}
      - {series: 'llm_sidecar_autoscaling_headroom_ratio{job="llm-slo-sidecar/vllm", namespace="prod", instance="a"}', values: 0.25x60}
      - {series: 'llm_sidecar_autoscaling_min_replicas{job="llm-slo-sidecar/vllm", namespace="prod", instance="a"}', values: 2x60}
      - {series: 'llm_sidecar_autoscaling_lead_seconds{job="llm-slo-sidecar/vllm", namespace="prod", instance="a"}', values: 0x60}
    promql_expr_test:
      - expr: llm_sidecar:desired_replicas
        eval_time: 0s
        exp_samples:
          - {labels: 'llm_sidecar:desired_replicas{job="llm-slo-sidecar/vllm", namespace="prod", workload="vllm"}', value: 2}

  - name: headroom adds a replica above eight slots of ten
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="a", state="running"}', values: 8x9 9x9}
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="a", state="queued"}', values: 0x60}
      - {series: 'llm_sidecar_replica_slots{job="llm", namespace="prod", instance="a", upstream="e"}', values: 10x60}
      - {series: 'llm_sidecar_upstream_up{job="llm", namespace="prod", instance="a", upstream="e"}', values: 1x60}
      - {series: 'llm_sidecar_service_time_seconds{job="llm", namespace="prod", instance="a"}', values: 6x60}
      - {series: 'llm_sidecar_autoscaling_headroom_ratio{job="llm", namespace="prod", instance="a"}', values: 0.25x60}
      - {series: 'llm_sidecar_autoscaling_min_replicas{job="llm", namespace="prod", instance="a"}', values: 1x60}
      - {series: 'llm_sidecar_autoscaling_lead_seconds{job="llm", namespace="prod", instance="a"}', values: 0x60}
    promql_expr_test:
      - expr: llm_sidecar:desired_replicas
        eval_time: 2m
        exp_samples:
          - {labels: 'llm_sidecar:desired_replicas{job="llm", namespace="prod", workload="llm"}', value: 1}
      - expr: llm_sidecar:desired_replicas
        eval_time: 4m
        exp_samples:
          - {labels: 'llm_sidecar:desired_replicas{job="llm", namespace="prod", workload="llm"}', value: 2}

  - name: every state counts, over all replicas, and namespaces stay apart
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="a", state="running"}', values: 10x60}
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="a", state="queued"}', values: 7x60}
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="a", state="engine_queued"}', values: 4x60}
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="a", state="shed"}', values: 8x60}
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="a", state="overflow"}', values: 2x60}
      - {series: 'llm_sidecar_replica_slots{job="llm", namespace="prod", instance="a", upstream="e"}', values: 10x60}
      - {series: 'llm_sidecar_upstream_up{job="llm", namespace="prod", instance="a", upstream="e"}', values: 1x60}
      - {series: 'llm_sidecar_service_time_seconds{job="llm", namespace="prod", instance="a"}', values: 60x60}
      - {series: 'llm_sidecar_autoscaling_headroom_ratio{job="llm", namespace="prod", instance="a"}', values: 0.25x60}
      - {series: 'llm_sidecar_autoscaling_min_replicas{job="llm", namespace="prod", instance="a"}', values: 1x60}
      - {series: 'llm_sidecar_autoscaling_lead_seconds{job="llm", namespace="prod", instance="a"}', values: 0x60}
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="b", state="running"}', values: 10x60}
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="b", state="queued"}', values: 0x60}
      - {series: 'llm_sidecar_upstream_up{job="llm", namespace="prod", instance="b", upstream="e"}', values: 1x60}
      - {series: 'llm_sidecar_service_time_seconds{job="llm", namespace="prod", instance="b"}', values: 0x60}
      - {series: 'llm_sidecar_autoscaling_headroom_ratio{job="llm", namespace="prod", instance="b"}', values: 0.25x60}
      - {series: 'llm_sidecar_autoscaling_min_replicas{job="llm", namespace="prod", instance="b"}', values: 1x60}
      - {series: 'llm_sidecar_autoscaling_lead_seconds{job="llm", namespace="prod", instance="b"}', values: 0x60}
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="test", instance="c", state="running"}', values: 0x60}
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="test", instance="c", state="queued"}', values: 0x60}
      - {series: 'llm_sidecar_replica_slots{job="llm", namespace="test", instance="c", upstream="e"}', values: 10x60}
      - {series: 'llm_sidecar_upstream_up{job="llm", namespace="test", instance="c", upstream="e"}', values: 1x60}
      - {series: 'llm_sidecar_service_time_seconds{job="llm", namespace="test", instance="c"}', values: 6x60}
      - {series: 'llm_sidecar_autoscaling_headroom_ratio{job="llm", namespace="test", instance="c"}', values: 0.25x60}
      - {series: 'llm_sidecar_autoscaling_min_replicas{job="llm", namespace="test", instance="c"}', values: 1x60}
      - {series: 'llm_sidecar_autoscaling_lead_seconds{job="llm", namespace="test", instance="c"}', values: 0x60}
    promql_expr_test:
      - expr: llm_sidecar:desired_replicas
        eval_time: 2m
        exp_samples:
          - {labels: 'llm_sidecar:desired_replicas{job="llm", namespace="prod", workload="llm"}', value: 6}
          - {labels: 'llm_sidecar:desired_replicas{job="llm", namespace="test", workload="llm"}', value: 1}
      - expr: llm_sidecar:saturation:ratio{namespace="prod"}
        eval_time: 2m
        exp_samples:
          - {labels: 'llm_sidecar:saturation:ratio{job="llm", namespace="prod"}', value: 2.05}

  - name: a long queue of short requests needs the slots that clear it in one cold start
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="a", state="running"}', values: 10x60}
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="a", state="queued"}', values: 1000x60}
      - {series: 'llm_sidecar_replica_slots{job="llm", namespace="prod", instance="a", upstream="e"}', values: 10x60}
      - {series: 'llm_sidecar_upstream_up{job="llm", namespace="prod", instance="a", upstream="e"}', values: 1x60}
      - {series: 'llm_sidecar_service_time_seconds{job="llm", namespace="prod", instance="a"}', values: 6x60}
      - {series: 'llm_sidecar_autoscaling_headroom_ratio{job="llm", namespace="prod", instance="a"}', values: 0.25x60}
      - {series: 'llm_sidecar_autoscaling_min_replicas{job="llm", namespace="prod", instance="a"}', values: 1x60}
      - {series: 'llm_sidecar_autoscaling_lead_seconds{job="llm", namespace="prod", instance="a"}', values: 300x60}
    promql_expr_test:
      - expr: llm_sidecar:desired_replicas
        eval_time: 10m
        exp_samples:
          - {labels: 'llm_sidecar:desired_replicas{job="llm", namespace="prod", workload="llm"}', value: 4}

  - name: a rise is carried one cold start ahead
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="a", state="running"}', values: 0+1x60}
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="a", state="queued"}', values: 0x60}
      - {series: 'llm_sidecar_replica_slots{job="llm", namespace="prod", instance="a", upstream="e"}', values: 10x60}
      - {series: 'llm_sidecar_upstream_up{job="llm", namespace="prod", instance="a", upstream="e"}', values: 1x60}
      - {series: 'llm_sidecar_service_time_seconds{job="llm", namespace="prod", instance="a"}', values: 6x60}
      - {series: 'llm_sidecar_autoscaling_headroom_ratio{job="llm", namespace="prod", instance="a"}', values: 0.25x60}
      - {series: 'llm_sidecar_autoscaling_min_replicas{job="llm", namespace="prod", instance="a"}', values: 1x60}
      - {series: 'llm_sidecar_autoscaling_lead_seconds{job="llm", namespace="prod", instance="a"}', values: 300x60}
    promql_expr_test:
      - expr: llm_sidecar:desired_replicas
        eval_time: 10m
        exp_samples:
          - {labels: 'llm_sidecar:desired_replicas{job="llm", namespace="prod", workload="llm"}', value: 8}

  - name: a fall is not
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="a", state="running"}', values: 80-1x60}
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="a", state="queued"}', values: 0x60}
      - {series: 'llm_sidecar_replica_slots{job="llm", namespace="prod", instance="a", upstream="e"}', values: 10x60}
      - {series: 'llm_sidecar_upstream_up{job="llm", namespace="prod", instance="a", upstream="e"}', values: 1x60}
      - {series: 'llm_sidecar_service_time_seconds{job="llm", namespace="prod", instance="a"}', values: 6x60}
      - {series: 'llm_sidecar_autoscaling_headroom_ratio{job="llm", namespace="prod", instance="a"}', values: 0.25x60}
      - {series: 'llm_sidecar_autoscaling_min_replicas{job="llm", namespace="prod", instance="a"}', values: 1x60}
      - {series: 'llm_sidecar_autoscaling_lead_seconds{job="llm", namespace="prod", instance="a"}', values: 300x60}
    promql_expr_test:
      - expr: llm_sidecar:desired_replicas
        eval_time: 10m
        exp_samples:
          - {labels: 'llm_sidecar:desired_replicas{job="llm", namespace="prod", workload="llm"}', value: 6}

  - name: with no slots known, a service with load keeps its replicas
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="a", state="running"}', values: 3x9 0x20}
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="a", state="queued"}', values: 0x60}
      - {series: 'llm_sidecar_upstream_up{job="llm", namespace="prod", instance="a", upstream="e"}', values: 1x60}
      - {series: 'llm_sidecar_service_time_seconds{job="llm", namespace="prod", instance="a"}', values: 6x60}
      - {series: 'llm_sidecar_autoscaling_headroom_ratio{job="llm", namespace="prod", instance="a"}', values: 0.25x60}
      - {series: 'llm_sidecar_autoscaling_min_replicas{job="llm", namespace="prod", instance="a"}', values: 1x60}
      - {series: 'llm_sidecar_autoscaling_lead_seconds{job="llm", namespace="prod", instance="a"}', values: 0x60}
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="b", state="running"}', values: 0x60}
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="b", state="queued"}', values: 0x60}
      - {series: 'llm_sidecar_upstream_up{job="llm", namespace="prod", instance="b", upstream="e"}', values: 1x60}
      - {series: 'llm_sidecar_service_time_seconds{job="llm", namespace="prod", instance="b"}', values: 6x60}
      - {series: 'llm_sidecar_autoscaling_headroom_ratio{job="llm", namespace="prod", instance="b"}', values: 0.25x60}
      - {series: 'llm_sidecar_autoscaling_min_replicas{job="llm", namespace="prod", instance="b"}', values: 1x60}
      - {series: 'llm_sidecar_autoscaling_lead_seconds{job="llm", namespace="prod", instance="b"}', values: 0x60}
    promql_expr_test:
      - expr: llm_sidecar:desired_replicas
        eval_time: 2m
        exp_samples:
          - {labels: 'llm_sidecar:desired_replicas{job="llm", namespace="prod", workload="llm"}', value: 2}
      - expr: llm_sidecar:desired_replicas
        eval_time: 6m
        exp_samples:
          - {labels: 'llm_sidecar:desired_replicas{job="llm", namespace="prod", workload="llm"}', value: 1}

  - name: a queue for an engine that has never answered asks for no more
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="a", state="running"}', values: 0x60}
      - {series: 'llm_sidecar_saturation_requests{job="llm", namespace="prod", instance="a", state="queued"}', values: 500x60}
      - {series: 'llm_sidecar_replica_slots{job="llm", namespace="prod", instance="a", upstream="e"}', values: 10x60}
      - {series: 'llm_sidecar_upstream_up{job="llm", namespace="prod", instance="a", upstream="e"}', values: 1x60}
      - {series: 'llm_sidecar_service_time_seconds{job="llm", namespace="prod", instance="a"}', values: 0x60}
      - {series: 'llm_sidecar_autoscaling_headroom_ratio{job="llm", namespace="prod", instance="a"}', values: 0.25x60}
      - {series: 'llm_sidecar_autoscaling_min_replicas{job="llm", namespace="prod", instance="a"}', values: 1x60}
      - {series: 'llm_sidecar_autoscaling_lead_seconds{job="llm", namespace="prod", instance="a"}', values: 0x60}
    promql_expr_test:
      - expr: llm_sidecar:desired_replicas
        eval_time: 2m
        exp_samples:
          - {labels: 'llm_sidecar:desired_replicas{job="llm", namespace="prod", workload="llm"}', value: 1}
