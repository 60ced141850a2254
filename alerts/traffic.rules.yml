# What callers do, and what is done to them, when a service is short of capacity.
groups:
  - name: llm-sidecar-traffic
    interval: 30s
    rules:
      - record: llm_sidecar:outcomes:increase5m
        expr: sum by (job, namespace, class, outcome) (increase(llm_sidecar_outcomes_total[5m]))
      - record: llm_sidecar:retries:increase5m
        expr: sum by (job, namespace, class) (increase(llm_sidecar_retries_total[5m]))

      # Abandonment that a class excuses, as for autocomplete, gives no miss and so no alert.
      - alert: LLMRequestsAbandoned
        expr: |
          sum without (outcome) (round(llm_sidecar:outcomes:increase5m{outcome="abandoned"}) >= 5)
          / sum without (outcome) (llm_sidecar:outcomes:increase5m)
          > 0.1
          and round(sum by (job, namespace, class) (
            increase(llm_sidecar_slo_verdicts_total{objective="on_time", verdict="missed"}[5m])
          )) >= 5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Callers gave up on {{ $value | humanizePercentage }} of {{ $labels.class }} requests
            to {{ $labels.job }} before any answer, in the last 5 minutes
          runbook: docs/reference/alerts.md#llmrequestsabandoned

      - alert: LLMRequestsShed
        expr: |
          sum without (outcome) (round(llm_sidecar:outcomes:increase5m{outcome="rejected"}) >= 5)
          / sum without (outcome) (llm_sidecar:outcomes:increase5m)
          > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.job }} turned away {{ $value | humanizePercentage }} of {{ $labels.class }}
            requests in the last 5 minutes
          runbook: docs/reference/alerts.md#llmrequestsshed

      - alert: LLMRetryStorm
        expr: |
          (round(llm_sidecar:retries:increase5m) >= 20)
          / sum by (job, namespace, class) (increase(llm_sidecar_arrivals_total[5m]))
          > 0.3
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of {{ $labels.class }} requests to {{ $labels.job }}
            in the last 5 minutes were retries
          runbook: docs/reference/alerts.md#llmretrystorm

      - alert: LLMTrafficBypassingSidecar
        expr: |
          avg_over_time(llm_sidecar_engine_running_requests[10m]) >= 0.5
          and max_over_time(llm_sidecar_upstream_in_flight_requests[10m]) == 0
          unless on (job, namespace, instance) increase(llm_sidecar_arrivals_total[10m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            Engine {{ $labels.upstream }} behind {{ $labels.instance }} is running {{ printf "%.1f" $value }} requests
            on average, and none came through the sidecar
          runbook: docs/reference/alerts.md#llmtrafficbypassingsidecar
