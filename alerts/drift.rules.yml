# The last capacity test may no longer describe this service.
groups:
  - name: llm-sidecar-drift
    interval: 2m
    rules:
      # A mean of fewer than 200 requests is mostly chance.
      - record: llm_sidecar:length_tokens:mean1d
        expr: |
          sum by (job, namespace, class) (increase(llm_sidecar_input_length_tokens_sum[1d]))
          / (sum by (job, namespace, class) (increase(llm_sidecar_input_length_tokens_count[1d])) >= 200)
        labels:
          length: input
      - record: llm_sidecar:length_tokens:mean1d
        expr: |
          sum by (job, namespace, class) (increase(llm_sidecar_output_length_tokens_sum[1d]))
          / (sum by (job, namespace, class) (increase(llm_sidecar_output_length_tokens_count[1d])) >= 200)
        labels:
          length: output

      - record: llm_sidecar:length_tokens:change
        expr: |
          llm_sidecar:length_tokens:mean1d
          / (avg_over_time(llm_sidecar:length_tokens:mean1d[7d] offset 1d) > 0)

      - alert: LLMJobSizeDrift
        expr: llm_sidecar:length_tokens:change > 1.5 or llm_sidecar:length_tokens:change < 0.5
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: >-
            The mean {{ $labels.length }} of {{ $labels.class }} requests to {{ $labels.job }} in the
            last day is {{ printf "%.2f" $value }} times as long as in the week before
          runbook: docs/reference/alerts.md#llmjobsizedrift

      - record: llm_sidecar:models
        expr: group by (job, namespace, model, version) (llm_sidecar_upstream_model_info)
      - record: llm_sidecar:engines
        expr: group by (job, namespace, engine, version) (llm_sidecar_upstream_info{engine!="unknown"})

      # These two last for a day. A service that is itself new has nothing to differ from.
      - alert: LLMModelChanged
        expr: |
          llm_sidecar:models
          unless max_over_time(llm_sidecar:models[7d] offset 1d)
          and on (job, namespace) max_over_time(llm_sidecar:models[7d] offset 1d)
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.job }} now serves {{ $labels.model }}{{ with $labels.version }} ({{ . }}){{ end }},
            which it did not in the week before
          runbook: docs/reference/alerts.md#llmmodelchanged

      - alert: LLMEngineChanged
        expr: |
          llm_sidecar:engines
          unless max_over_time(llm_sidecar:engines[7d] offset 1d)
          and on (job, namespace) max_over_time(llm_sidecar:engines[7d] offset 1d)
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.job }} now runs on {{ $labels.engine }}{{ with $labels.version }} {{ . }}{{ end }},
            which it did not in the week before
          runbook: docs/reference/alerts.md#llmenginechanged
