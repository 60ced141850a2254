rule_files: [waiting.rules.yml]
evaluation_interval: 15s

tests:
  - name: a growing backlog says how long it would take to clear
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_in_flight_requests{job="llm", instance="a", class="chat", phase="queued"}', values: 10+1x32}
      - {series: 'llm_sidecar_in_flight_requests{job="llm", instance="a", class="chat", phase="awaiting_output"}', values: 50x32}
      - {series: 'llm_sidecar_engine_waiting_requests{job="llm", instance="a", upstream="u"}', values: 3x32}
      - {series: 'llm_sidecar_outcomes_total{job="llm", instance="a", class="chat", outcome="completed"}', values: 0+6x32}
      - {series: 'llm_sidecar_slo_target_seconds{job="llm", instance="a", class="chat", objective="wait"}', values: 5x32}
      - {series: 'llm_sidecar_in_flight_requests{job="frozen", instance="b", class="chat", phase="queued"}', values: 0x32}
      - {series: 'llm_sidecar_in_flight_requests{job="frozen", instance="b", class="chat", phase="awaiting_output"}', values: 10+1x32}
      - {series: 'llm_sidecar_outcomes_total{job="frozen", instance="b", class="chat", outcome="completed"}', values: 0x32}
      - {series: 'llm_sidecar_slo_target_seconds{job="frozen", instance="b", class="chat", objective="wait"}', values: 5x32}
      - {series: 'llm_sidecar_in_flight_requests{job="level", instance="c", class="chat", phase="queued"}', values: 0x32}
      - {series: 'llm_sidecar_in_flight_requests{job="level", instance="c", class="chat", phase="awaiting_output"}', values: 50x32}
      - {series: 'llm_sidecar_outcomes_total{job="level", instance="c", class="chat", outcome="completed"}', values: 0+6x32}
      - {series: 'llm_sidecar_slo_target_seconds{job="level", instance="c", class="chat", objective="wait"}', values: 5x32}
      - {series: 'llm_sidecar_in_flight_requests{job="in-time", instance="d", class="batch", phase="queued"}', values: 10+1x32}
      - {series: 'llm_sidecar_in_flight_requests{job="in-time", instance="d", class="batch", phase="awaiting_output"}', values: 8x32}
      - {series: 'llm_sidecar_outcomes_total{job="in-time", instance="d", class="batch", outcome="completed"}', values: 0+6x32}
      - {series: 'llm_sidecar_slo_target_seconds{job="in-time", instance="d", class="batch", objective="completion"}', values: 3600x32}
    alert_rule_test:
      - {eval_time: 7m45s, alertname: LLMBacklogGrowing}
      - eval_time: 8m
        alertname: LLMBacklogGrowing
        exp_alerts:
          - exp_labels: {severity: warning, job: llm}
            exp_annotations:
              summary: The backlog of llm has grown to 45 requests, and would take 1m 52s to clear with no new arrivals
              runbook: docs/reference/alerts.md#llmbackloggrowing
          - exp_labels: {severity: warning, job: frozen}
            exp_annotations:
              summary: The backlog of frozen has grown to 42 requests, and none is being served
              runbook: docs/reference/alerts.md#llmbackloggrowing

  - name: what the overflow serves frees no place in an engine
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_outcomes_total{job="llm", instance="a", class="chat", outcome="completed"}', values: 0+45x12}
      - {series: 'llm_sidecar_overflow_requests_total{job="llm", instance="a", class="chat", outcome="completed"}', values: 0+15x12}
    promql_expr_test:
      - eval_time: 3m
        expr: round(llm_sidecar:served:rate2m, 0.5)
        exp_samples: [{labels: '{job="llm", instance="a"}', value: 2}]
