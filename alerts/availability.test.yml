rule_files: [availability.rules.yml]
evaluation_interval: 1m

tests:
  - name: the last sidecar of a service pages, for as long as it is down
    interval: 1m
    input_series:
      - {series: 'up{job="llm", instance="a"}', values: 1x4 0x150}
      - {series: 'llm_sidecar_build_info{job="llm", instance="a"}', values: 1x4 stale}
      - {series: 'up{job="llm", instance="not-a-sidecar"}', values: 0x155}
      - {series: 'up{job="node", instance="n"}', values: 0x155}
    alert_rule_test:
      - {eval_time: 6m, alertname: LLMSidecarDown}
      - eval_time: 7m
        alertname: LLMSidecarDown
        exp_alerts: &sidecar_down
          - exp_labels: {severity: critical, job: llm}
            exp_annotations:
              summary: No sidecar of llm answers Prometheus (0 of 1), so its users are cut off or unwatched
              runbook: docs/reference/alerts.md#llmsidecardown
      - {eval_time: 150m, alertname: LLMSidecarDown, exp_alerts: *sidecar_down}

  - name: one replica of several is a ticket, and a scale-down is nothing
    interval: 1m
    input_series:
      - {series: 'up{job="llm", instance="healthy"}', values: 1x30}
      - {series: 'llm_sidecar_build_info{job="llm", instance="healthy"}', values: 1x30}
      - {series: 'llm_sidecar_upstream_up{job="llm", instance="healthy", upstream="u"}', values: 1x30}
      - {series: 'up{job="llm", instance="dead"}', values: 1x4 0x25}
      - {series: 'llm_sidecar_build_info{job="llm", instance="dead"}', values: 1x4 stale}
      - {series: 'llm_sidecar_upstream_up{job="llm", instance="no-engine", upstream="u"}', values: 1x4 0x25}
      - {series: 'llm_sidecar_upstream_up{job="llm", instance="no-engine", upstream="v"}', values: 1x30}
      - {series: 'up{job="llm", instance="removed"}', values: 1x3 0 stale}
      - {series: 'llm_sidecar_build_info{job="llm", instance="removed"}', values: 1x3 stale}
    alert_rule_test:
      - {eval_time: 24m, alertname: LLMReplicaDown}
      - eval_time: 25m
        alertname: LLMReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, instance: dead}
            exp_annotations:
              summary: The sidecar at dead has been down for over 20 minutes
              runbook: docs/reference/alerts.md#llmreplicadown
          - exp_labels: {severity: warning, job: llm, instance: no-engine, upstream: u}
            exp_annotations:
              summary: Engine u behind no-engine has been down for over 20 minutes
              runbook: docs/reference/alerts.md#llmreplicadown
    promql_expr_test:
      - {eval_time: 30m, expr: 'max_over_time(ALERTS{alertname!="LLMReplicaDown"}[30m])'}

  - name: a service that vanishes, or scales to zero, is a ticket
    interval: 1m
    input_series:
      - {series: 'up{job="llm", instance="a"}', values: 1x3 0 stale}
      - {series: 'llm_sidecar_build_info{job="llm", instance="a"}', values: 1x3 stale}
    alert_rule_test:
      - {eval_time: 19m, alertname: LLMSidecarMissing}
      - eval_time: 20m
        alertname: LLMSidecarMissing
        exp_alerts:
          - exp_labels: {severity: warning, job: llm}
            exp_annotations:
              summary: Prometheus has found no sidecar of llm for over 15 minutes
              runbook: docs/reference/alerts.md#llmsidecarmissing
    promql_expr_test:
      - {eval_time: 20m, expr: 'max_over_time(ALERTS{severity="critical", alertstate="firing"}[20m])'}

  - name: rules with no sidecar to watch say so
    interval: 1m
    input_series:
      - {series: 'up{job="node", instance="n"}', values: 1x15}
    alert_rule_test:
      - {eval_time: 14m, alertname: LLMSidecarMissing}
      - eval_time: 15m
        alertname: LLMSidecarMissing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Prometheus has found no sidecar at all for over 15 minutes
              runbook: docs/reference/alerts.md#llmsidecarmissing

  - name: a third restart in an hour is a ticket
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_engine_restarts_total{job="llm", instance="a", upstream="u"}', values: 0x59 1x4 2x4 3x10}
    alert_rule_test:
      - {eval_time: 70m, alertname: LLMEngineRestarting}
      - eval_time: 71m
        alertname: LLMEngineRestarting
        exp_alerts:
          - exp_labels: {severity: warning, job: llm, instance: a, upstream: u}
            exp_annotations:
              summary: Engine u behind a has restarted 3 times in an hour
              runbook: docs/reference/alerts.md#llmenginerestarting
