# The sidecar's queue, its retries and the overflow. None pages: if users suffer, another rule does.
groups:
  - name: llm-sidecar-scheduling
    interval: 30s
    rules:
      # A share of the time, because a rule that lets go often engages again.
      - alert: LLMStoppingRuleEngaged
        expr: max by (job, namespace, class) (avg_over_time(llm_sidecar_class_held{by="stopping_rule"}[10m])) > 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            A stopping rule held back {{ $labels.class }} requests to {{ $labels.job }}
            for {{ $value | humanizePercentage }} of the last 10 minutes
          runbook: docs/reference/alerts.md#llmstoppingruleengaged

      - alert: LLMQueuePaused
        expr: max without (by) (llm_sidecar_class_held{by="operator"}) == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.class }} class at {{ $labels.instance }} has been paused for over 30 minutes
          runbook: docs/reference/alerts.md#llmqueuepaused

      - alert: LLMReloadRefused
        expr: llm_sidecar_config_reload_ok == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The sidecar at {{ $labels.instance }} refused its config file, and keeps the old settings
          runbook: docs/reference/alerts.md#llmreloadrefused

      # It must hold for longer than its window, so that one burst is not enough.
      - alert: LLMRetryBudgetSpent
        expr: round(sum by (job, namespace) (increase(llm_sidecar_incidents_total{kind="retry_budget_spent"}[5m]))) >= 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $value }} failed requests to {{ $labels.job }} in the last 5 minutes were not retried,
            because the retry budget was spent
          runbook: docs/reference/alerts.md#llmretrybudgetspent

      - record: llm_sidecar:overflow:increase10m
        expr: sum by (job, namespace, class, outcome) (increase(llm_sidecar_overflow_requests_total[10m]))

      - alert: LLMOverflowSustained
        expr: |
          (round(sum without (outcome) (llm_sidecar:overflow:increase10m)) >= 10)
          / sum by (job, namespace, class) (increase(llm_sidecar_outcomes_total[10m]))
          > 0.1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of {{ $labels.class }} requests to {{ $labels.job }}
            in the last 10 minutes went to the overflow
          runbook: docs/reference/alerts.md#llmoverflowsustained

      # A wrong key or model name there is a `client_error`.
      - alert: LLMOverflowFailing
        expr: |
          (
            round(sum by (job, namespace) (
              llm_sidecar:overflow:increase10m{outcome=~"upstream_error|timeout|rejected|client_error"}
            )) >= 5
          )
          / sum by (job, namespace) (llm_sidecar:overflow:increase10m)
          > 0.25
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            The overflow of {{ $labels.job }} failed {{ $value | humanizePercentage }} of its requests
            in the last 10 minutes
          runbook: docs/reference/alerts.md#llmoverflowfailing

      - alert: LLMOverflowPriceStale
        expr: floor((time() - min by (job, namespace) (llm_sidecar_overflow_price_timestamp_seconds)) / 86400) >= 90
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The overflow price of {{ $labels.job }} is {{ $value }} days old, so its charges may be wrong
          runbook: docs/reference/alerts.md#llmoverflowpricestale
