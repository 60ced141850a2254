rule_files: [scheduling.rules.yml]
evaluation_interval: 1m

tests:
  - name: a stopping rule holds a class for over half of the time
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_class_held{job="llm", instance="a", class="batch", by="stopping_rule"}', values: 1x20}
      - {series: 'llm_sidecar_class_held{job="llm", instance="b", class="batch", by="stopping_rule"}', values: 0x20}
      - {series: 'llm_sidecar_class_held{job="llm", instance="a", class="brief", by="stopping_rule"}', values: 0x9 1x4 0x5}
      - {series: 'llm_sidecar_class_held{job="llm", instance="a", class="paused", by="operator"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: LLMStoppingRuleEngaged}
      - eval_time: 5m
        alertname: LLMStoppingRuleEngaged
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, class: batch}
            exp_annotations:
              summary: A stopping rule held back batch requests to llm for 100% of the last 10 minutes
              runbook: docs/reference/alerts.md#llmstoppingruleengaged
      - eval_time: 19m
        alertname: LLMStoppingRuleEngaged
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, class: batch}
            exp_annotations:
              summary: A stopping rule held back batch requests to llm for 100% of the last 10 minutes
              runbook: docs/reference/alerts.md#llmstoppingruleengaged

  - name: a pause is left on
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_class_held{job="llm", instance="a", class="batch", by="operator"}', values: 0 1x30}
      - {series: 'llm_sidecar_class_held{job="llm", instance="a", class="resumed", by="operator"}', values: 0 1x29 0}
      - {series: 'llm_sidecar_class_held{job="llm", instance="a", class="stopped", by="stopping_rule"}', values: 1x31}
    alert_rule_test:
      - {eval_time: 30m, alertname: LLMQueuePaused}
      - eval_time: 31m
        alertname: LLMQueuePaused
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, instance: a, class: batch}
            exp_annotations:
              summary: The batch class at a has been paused for over 30 minutes
              runbook: docs/reference/alerts.md#llmqueuepaused

  - name: a refused file is not mended
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_config_reload_ok{job="llm", instance="a"}', values: 1 0x5}
      - {series: 'llm_sidecar_config_reload_ok{job="llm", instance="mended"}', values: 1 0x4 1}
    alert_rule_test:
      - {eval_time: 5m, alertname: LLMReloadRefused}
      - eval_time: 6m
        alertname: LLMReloadRefused
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, instance: a}
            exp_annotations:
              summary: The sidecar at a refused its config file, and keeps the old settings
              runbook: docs/reference/alerts.md#llmreloadrefused

  - name: the retry budget stays spent
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_incidents_total{job="llm", kind="retry_budget_spent"}', values: 0x5 5+5x10}
      - {series: 'llm_sidecar_incidents_total{job="few", kind="retry_budget_spent"}', values: 0+0.8x16}
      - {series: 'llm_sidecar_incidents_total{job="one-burst", kind="retry_budget_spent"}', values: 0x5 500x10}
      - {series: 'llm_sidecar_incidents_total{job="requeues", kind="requeued"}', values: 0+50x16}
    alert_rule_test:
      - {eval_time: 15m, alertname: LLMRetryBudgetSpent}
      - eval_time: 16m
        alertname: LLMRetryBudgetSpent
        exp_alerts:
          - exp_labels: {severity: warning, job: llm}
            exp_annotations:
              summary: 25 failed requests to llm in the last 5 minutes were not retried, because the retry budget was spent
              runbook: docs/reference/alerts.md#llmretrybudgetspent

  - name: the overflow is in use for half an hour
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_overflow_requests_total{job="llm", class="chat", outcome="completed"}', values: 0+11x31}
      - {series: 'llm_sidecar_outcomes_total{job="llm", class="chat", outcome="completed"}', values: 0+100x31}
      - {series: 'llm_sidecar_overflow_requests_total{job="under", class="chat", outcome="completed"}', values: 0+9x31}
      - {series: 'llm_sidecar_outcomes_total{job="under", class="chat", outcome="completed"}', values: 0+100x31}
      - {series: 'llm_sidecar_overflow_requests_total{job="few", class="chat", outcome="completed"}', values: 0+0.9x31}
      - {series: 'llm_sidecar_outcomes_total{job="few", class="chat", outcome="completed"}', values: 0+0.9x31}
    alert_rule_test:
      - {eval_time: 30m, alertname: LLMOverflowSustained}
      - eval_time: 31m
        alertname: LLMOverflowSustained
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, class: chat}
            exp_annotations:
              summary: 11% of chat requests to llm in the last 10 minutes went to the overflow
              runbook: docs/reference/alerts.md#llmoverflowsustained

  - name: the overflow fails
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_overflow_requests_total{job="llm", class="chat", outcome="client_error"}', values: 0+13x6}
      - {series: 'llm_sidecar_overflow_requests_total{job="llm", class="chat", outcome="upstream_error"}', values: 0+13x6}
      - {series: 'llm_sidecar_overflow_requests_total{job="llm", class="chat", outcome="completed"}', values: 0+74x6}
      - {series: 'llm_sidecar_overflow_requests_total{job="under", class="chat", outcome="rejected"}', values: 0+24x6}
      - {series: 'llm_sidecar_overflow_requests_total{job="under", class="chat", outcome="completed"}', values: 0+76x6}
      - {series: 'llm_sidecar_overflow_requests_total{job="few", class="chat", outcome="upstream_error"}', values: 0 4x5}
      - {series: 'llm_sidecar_overflow_requests_total{job="callers-left", class="chat", outcome="abandoned"}', values: 0+50x6}
    alert_rule_test:
      - {eval_time: 5m, alertname: LLMOverflowFailing}
      - eval_time: 6m
        alertname: LLMOverflowFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: llm}
            exp_annotations:
              summary: The overflow of llm failed 26% of its requests in the last 10 minutes
              runbook: docs/reference/alerts.md#llmoverflowfailing

  - name: the price is 90 days old
    interval: 1m
    input_series:
      # The test's clock starts at 0, so these are 90 and 89 days before it.
      - {series: 'llm_sidecar_overflow_price_timestamp_seconds{job="llm"}', values: -7776000x5}
      - {series: 'llm_sidecar_overflow_price_timestamp_seconds{job="newer"}', values: -7689600x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: LLMOverflowPriceStale}
      - eval_time: 5m
        alertname: LLMOverflowPriceStale
        exp_alerts:
          - exp_labels: {severity: warning, job: llm}
            exp_annotations:
              summary: The overflow price of llm is 90 days old, so its charges may be wrong
              runbook: docs/reference/alerts.md#llmoverflowpricestale
