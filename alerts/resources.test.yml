rule_files: [resources.rules.yml]
evaluation_interval: 1m

tests:
  - name: a full cache matters once requests queue
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_engine_kv_cache_usage_ratio{job="llm", instance="a", upstream="u"}', values: 0.91x10}
      - {series: 'llm_sidecar_engine_waiting_requests{job="llm", instance="a", upstream="u"}', values: 1x10}
      - {series: 'llm_sidecar_engine_kv_cache_usage_ratio{job="llm", instance="under", upstream="u"}', values: 0.89x10}
      - {series: 'llm_sidecar_engine_waiting_requests{job="llm", instance="under", upstream="u"}', values: 9x10}
      - {series: 'llm_sidecar_engine_kv_cache_usage_ratio{job="llm", instance="no-queue", upstream="u"}', values: 0.99x10}
      - {series: 'llm_sidecar_engine_waiting_requests{job="llm", instance="no-queue", upstream="u"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: LLMKVCachePressure}
      - eval_time: 10m
        alertname: LLMKVCachePressure
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, instance: a, upstream: u}
            exp_annotations:
              summary: The KV cache of u behind a is 91% full, and requests are queueing
              runbook: docs/reference/alerts.md#llmkvcachepressure

  - name: the engine preempts requests
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_engine_preemptions_total{job="llm", instance="a", upstream="u"}', values: 0x9 4+1x12}
      - {series: 'llm_sidecar_engine_preemptions_total{job="llm", instance="under", upstream="u"}', values: 0+0.8x22}
    alert_rule_test:
      - {eval_time: 19m, alertname: LLMEnginePreempting}
      - eval_time: 21m
        alertname: LLMEnginePreempting
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, instance: a, upstream: u}
            exp_annotations:
              summary: Engine u behind a preempted 5 requests in the last 5 minutes
              runbook: docs/reference/alerts.md#llmenginepreempting

  - name: a GPU is lost
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_gpu_fault{job="llm", instance="a", gpu="0", uuid="GPU-0"}', values: 0x3}
      - {series: 'llm_sidecar_gpu_fault{job="llm", instance="a", gpu="1", uuid="GPU-1"}', values: 0 0 1 1}
    alert_rule_test:
      - {eval_time: 2m, alertname: LLMGPUFault}
      - eval_time: 3m
        alertname: LLMGPUFault
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, instance: a, gpu: "1", uuid: GPU-1}
            exp_annotations:
              summary: GPU 1 at a is lost or needs a reset
              runbook: docs/reference/alerts.md#llmgpufault

  - name: a GPU is too hot
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_gpu_throttled{job="llm", instance="a", gpu="0", uuid="GPU-0", reason="thermal"}', values: 1x10}
      - {series: 'llm_sidecar_gpu_throttled{job="llm", instance="a", gpu="1", uuid="GPU-1", reason="thermal"}', values: 1 0 1 0 1 0 1 0 1 0 1}
    alert_rule_test:
      - {eval_time: 9m, alertname: LLMGPUThrottled}
      - eval_time: 10m
        alertname: LLMGPUThrottled
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, instance: a, gpu: "0", uuid: GPU-0, reason: thermal}
            exp_annotations:
              summary: GPU 0 at a was slowed down (thermal) for 100% of the last 5 minutes
              runbook: docs/reference/alerts.md#llmgputhrottled

  - name: full memory and a power cap are no alert
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_gpu_memory_used_bytes{job="llm", instance="a", gpu="0", uuid="GPU-0"}', values: 79e9x30}
      - {series: 'llm_sidecar_gpu_memory_total_bytes{job="llm", instance="a", gpu="0", uuid="GPU-0"}', values: 80e9x30}
      - {series: 'llm_sidecar_gpu_throttled{job="llm", instance="a", gpu="0", uuid="GPU-0", reason="power_cap"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 30m, expr: 'max_over_time(ALERTS[30m])'}
