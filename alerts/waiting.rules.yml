# A backlog that is growing, which may come before an incident.
# A service is a job in a namespace.
groups:
  - name: llm-sidecar-waiting
    interval: 15s
    rules:
      # Each of these endings frees a place in an engine, unless it was at the overflow.
      - record: llm_sidecar:served:rate2m
        expr: |
          sum by (job, namespace, instance) (
            clamp_min(
                rate(llm_sidecar_outcomes_total{outcome=~"completed|unusable|cancelled"}[2m])
              - rate(llm_sidecar_overflow_requests_total[2m]),
              0
            )
            or rate(llm_sidecar_outcomes_total{outcome=~"completed|unusable|cancelled"}[2m])
          )

      # Where the engine does not report its queue, all that have no output yet stand in for it.
      - record: llm_sidecar:backlog
        expr: |
          sum by (job, namespace) (llm_sidecar_in_flight_requests{phase="queued"})
          + sum by (job, namespace) (
              llm_sidecar_engine_waiting_requests
              or on (job, namespace, instance) llm_sidecar_in_flight_requests{phase="awaiting_output"}
            )

      - alert: LLMBacklogGrowing
        expr: |
          llm_sidecar:backlog / sum by (job, namespace) (llm_sidecar:served:rate2m)
          > min by (job, namespace) (
              llm_sidecar_slo_target_seconds{objective=~"wait|completion"}
              and on (job, namespace, instance, class)
              llm_sidecar_in_flight_requests{phase!="streaming"} > 0
            )
          and llm_sidecar:backlog >= 10
          and llm_sidecar:backlog >= 5 + (llm_sidecar:backlog offset 3m)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            The backlog of {{ $labels.job }} has grown to
            {{ range printf "llm_sidecar:backlog{job=%q, namespace=%q}" $labels.job $labels.namespace | query }}{{ .Value }}{{ end }}
            requests, and {{ if lt $value 1e9 }}would take {{ $value | humanizeDuration }} to clear
            with no new arrivals{{ else }}none is being served{{ end }}
          runbook: docs/reference/alerts.md#llmbackloggrowing
