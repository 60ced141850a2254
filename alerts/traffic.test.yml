rule_files: [traffic.rules.yml]
evaluation_interval: 1m

tests:
  - name: callers give up
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_outcomes_total{job="llm", class="chat", outcome="abandoned"}', values: 0+11x6}
      - {series: 'llm_sidecar_outcomes_total{job="llm", class="chat", outcome="completed"}', values: 0+89x6}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="chat", objective="on_time", verdict="missed"}', values: 0+11x6}
      - {series: 'llm_sidecar_outcomes_total{job="llm", class="under", outcome="abandoned"}', values: 0+9x6}
      - {series: 'llm_sidecar_outcomes_total{job="llm", class="under", outcome="completed"}', values: 0+91x6}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="under", objective="on_time", verdict="missed"}', values: 0+9x6}
      - {series: 'llm_sidecar_outcomes_total{job="llm", class="excused", outcome="abandoned"}', values: 0+90x6}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="excused", objective="on_time", verdict="missed"}', values: 0x6}
      - {series: 'llm_sidecar_outcomes_total{job="llm", class="few", outcome="abandoned"}', values: 0+0.8x6}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="few", objective="on_time", verdict="missed"}', values: 0+9x6}
    alert_rule_test:
      - {eval_time: 5m, alertname: LLMRequestsAbandoned}
      - eval_time: 6m
        alertname: LLMRequestsAbandoned
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, class: chat}
            exp_annotations:
              summary: Callers gave up on 11% of chat requests to llm before any answer, in the last 5 minutes
              runbook: docs/reference/alerts.md#llmrequestsabandoned

  - name: requests are shed
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_outcomes_total{job="llm", class="chat", outcome="rejected"}', values: 0+6x12}
      - {series: 'llm_sidecar_outcomes_total{job="llm", class="chat", outcome="completed"}', values: 0+94x12}
      - {series: 'llm_sidecar_outcomes_total{job="llm", class="under", outcome="rejected"}', values: 0+4x12}
      - {series: 'llm_sidecar_outcomes_total{job="llm", class="under", outcome="completed"}', values: 0+96x12}
      - {series: 'llm_sidecar_outcomes_total{job="llm", class="few", outcome="rejected"}', values: 0+0.8x12}
    alert_rule_test:
      - {eval_time: 5m, alertname: LLMRequestsShed}
      - eval_time: 6m
        alertname: LLMRequestsShed
        exp_alerts: &shed
          - exp_labels: {severity: warning, job: llm, class: chat}
            exp_annotations:
              summary: llm turned away 6% of chat requests in the last 5 minutes
              runbook: docs/reference/alerts.md#llmrequestsshed
      - {eval_time: 12m, alertname: LLMRequestsShed, exp_alerts: *shed}

  - name: retries multiply the load
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_retries_total{job="llm", class="chat", link="inferred"}', values: 0+21x12}
      - {series: 'llm_sidecar_retries_total{job="llm", class="chat", link="header"}', values: 0+10x12}
      - {series: 'llm_sidecar_arrivals_total{job="llm", class="chat", origin="client"}', values: 0+100x12}
      - {series: 'llm_sidecar_retries_total{job="llm", class="under", link="inferred"}', values: 0+29x12}
      - {series: 'llm_sidecar_arrivals_total{job="llm", class="under", origin="client"}', values: 0+100x12}
      - {series: 'llm_sidecar_retries_total{job="llm", class="few", link="inferred"}', values: 0+3x12}
      - {series: 'llm_sidecar_arrivals_total{job="llm", class="few", origin="client"}', values: 0+4x12}
    alert_rule_test:
      - {eval_time: 5m, alertname: LLMRetryStorm}
      - eval_time: 6m
        alertname: LLMRetryStorm
        exp_alerts: &storm
          - exp_labels: {severity: warning, job: llm, class: chat}
            exp_annotations:
              summary: 31% of chat requests to llm in the last 5 minutes were retries
              runbook: docs/reference/alerts.md#llmretrystorm
      - {eval_time: 12m, alertname: LLMRetryStorm, exp_alerts: *storm}

  - name: the engine is busy and the sidecar is not
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_engine_running_requests{job="llm", instance="a", upstream="u"}', values: 0.5x10}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="a", upstream="u"}', values: 0x10}
      - {series: 'llm_sidecar_arrivals_total{job="llm", instance="a", class="chat", origin="client"}', values: 7x10}
      - {series: 'llm_sidecar_engine_running_requests{job="llm", instance="idle", upstream="u"}', values: 0.4x10}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="idle", upstream="u"}', values: 0x10}
      - {series: 'llm_sidecar_engine_running_requests{job="llm", instance="one-long-answer", upstream="u"}', values: 1x10}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="one-long-answer", upstream="u"}', values: 1x10}
      - {series: 'llm_sidecar_engine_running_requests{job="llm", instance="between-scrapes", upstream="u"}', values: 1x10}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="between-scrapes", upstream="u"}', values: 0x10}
      - {series: 'llm_sidecar_arrivals_total{job="llm", instance="between-scrapes", class="chat", origin="client"}', values: 0+1x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: LLMTrafficBypassingSidecar}
      - eval_time: 10m
        alertname: LLMTrafficBypassingSidecar
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, instance: a, upstream: u}
            exp_annotations:
              summary: Engine u behind a is running 0.5 requests on average, and none came through the sidecar
              runbook: docs/reference/alerts.md#llmtrafficbypassingsidecar
