# The engine's cache and the GPUs. Full GPU memory and a power cap are how a healthy server looks,
# so neither alerts. Where there is no such series, as on a host with no GPU, nothing fires.
groups:
  - name: llm-sidecar-resources
    interval: 30s
    rules:
      - alert: LLMKVCachePressure
        expr: |
          avg_over_time(llm_sidecar_engine_kv_cache_usage_ratio[5m]) > 0.9
          and avg_over_time(llm_sidecar_engine_waiting_requests[5m]) >= 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            The KV cache of {{ $labels.upstream }} behind {{ $labels.instance }} is {{ $value | humanizePercentage }} full,
            and requests are queueing
          runbook: docs/reference/alerts.md#llmkvcachepressure

      - alert: LLMEnginePreempting
        expr: round(increase(llm_sidecar_engine_preemptions_total[5m])) >= 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            Engine {{ $labels.upstream }} behind {{ $labels.instance }} preempted {{ $value }} requests
            in the last 5 minutes
          runbook: docs/reference/alerts.md#llmenginepreempting

      - alert: LLMGPUFault
        expr: llm_sidecar_gpu_fault == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: GPU {{ $labels.gpu }} at {{ $labels.instance }} is lost or needs a reset
          runbook: docs/reference/alerts.md#llmgpufault

      - alert: LLMGPUThrottled
        expr: avg_over_time(llm_sidecar_gpu_throttled{reason!="power_cap"}[5m]) > 0.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            GPU {{ $labels.gpu }} at {{ $labels.instance }} was slowed down ({{ $labels.reason }})
            for {{ $value | humanizePercentage }} of the last 5 minutes
          runbook: docs/reference/alerts.md#llmgputhrottled
