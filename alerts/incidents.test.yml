rule_files: [availability.rules.yml, incidents.rules.yml]
group_eval_order: [llm-sidecar-availability, llm-sidecar-incidents]
evaluation_interval: 15s

tests:
  - name: an incident pages at once, stays one page when its cause is corrected, and ends when it closes
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_build_info{job="llm", namespace="prod", instance="a"}', values: 1x12}
      - {series: 'llm_sidecar_incident_open{job="llm", namespace="prod", instance="a", cause="unknown"}', values: 0x3 1x1 0x6}
      - {series: 'llm_sidecar_incident_open{job="llm", namespace="prod", instance="a", cause="team_flood"}', values: 0x5 1x3 0x2}
      - {series: 'llm_sidecar_incident_info{job="llm", namespace="prod", instance="a", id="1", cause="unknown", summary="9 were kept waiting.", action="Look."}', values: _x4 1x1 stale}
      - {series: 'llm_sidecar_incident_info{job="llm", namespace="prod", instance="a", id="1", cause="team_flood", team="r&d", summary="<b>r&d</b> sends \"{{ $value }}\" 100%s.", action="Set `teams: {r&d: {max_slots: 2}}`."}', values: _x6 1x3 stale}
      # Another service, though its job has the same name.
      - {series: 'llm_sidecar_incident_open{job="llm", namespace="test", instance="a", cause="demand"}', values: 0x12}
    alert_rule_test:
      - {eval_time: 45s, alertname: LLMIncident}
      - eval_time: 1m
        alertname: LLMIncident
        exp_alerts:
          - exp_labels: {severity: critical, job: llm, namespace: prod}
            exp_annotations:
              cause: unknown
              summary: llm has an incident, unknown, at a. 9 were kept waiting.
              action: Look.
              runbook: docs/reference/incidents.md#unknown
      - eval_time: 1m30s
        alertname: LLMIncident
        exp_alerts: &flood
          - exp_labels: {severity: critical, job: llm, namespace: prod}
            exp_annotations:
              cause: team_flood
              summary: llm has an incident, team_flood, at a. <b>r&d</b> sends "{{ $value }}" 100%s.
              action: "Set `teams: {r&d: {max_slots: 2}}`."
              runbook: docs/reference/incidents.md#team_flood
      - {eval_time: 2m15s, alertname: LLMIncident, exp_alerts: *flood}
      - {eval_time: 2m30s, alertname: LLMIncident}
    promql_expr_test:
      # Its value is when the alert began.
      - eval_time: 2m15s
        expr: sum(ALERTS_FOR_STATE{alertname="LLMIncident"})
        exp_samples: [{value: 60}]

  - name: a fleet's incidents are one page, which gives a known cause before an unknown one
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_incident_open{job="llm", instance="a", cause="unknown"}', values: 0 1x5 0x3}
      - {series: 'llm_sidecar_incident_info{job="llm", instance="a", cause="unknown", summary="At a.", action="Look."}', values: _ 1x5 stale}
      - {series: 'llm_sidecar_incident_open{job="llm", instance="b", cause="demand"}', values: 0x3 1x5 0}
      - {series: 'llm_sidecar_incident_info{job="llm", instance="b", cause="demand", summary="At b.", action="Add one."}', values: _x4 1x5 stale}
      - {series: 'llm_sidecar_incident_open{job="llm", instance="c", cause="demand"}', values: 0x3 1x1 0x4}
      - {series: 'llm_sidecar_incident_info{job="llm", instance="c", cause="demand", summary="At c.", action="Add two."}', values: _x4 1x1 stale}
      - {series: 'llm_sidecar_incident_open{job="llm", namespace="other", instance="d", cause="demand"}', values: 0x10}
    alert_rule_test:
      - eval_time: 1m
        alertname: LLMIncident
        exp_alerts: &fleet
          - exp_labels: {severity: critical, job: llm}
            exp_annotations:
              cause: demand
              summary: llm has an incident, demand, at b. At b.
              action: Add one.
              runbook: docs/reference/incidents.md#demand
      - {eval_time: 2m15s, alertname: LLMIncident, exp_alerts: *fleet}
      - {eval_time: 2m30s, alertname: LLMIncident}
    promql_expr_test:
      - eval_time: 2m15s
        expr: sum(ALERTS_FOR_STATE{alertname="LLMIncident"})
        exp_samples: [{value: 15}]

  - name: a failed scrape and a restart of 90 s end nothing, though another sidecar answers
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_build_info{job="llm", instance="healthy"}', values: 1x16}
      - {series: 'llm_sidecar_incident_open{job="llm", instance="healthy", cause="demand"}', values: 0x16}
      - {series: 'up{job="llm", instance="a"}', values: 1x2 0 1x1 0x5 1x4}
      - {series: 'llm_sidecar_build_info{job="llm", instance="a"}', values: 1x2 stale 1x1 stale _x5 1x4}
      - {series: 'llm_sidecar_incident_open{job="llm", instance="a", cause="demand"}', values: 0 1x1 stale 1x1 stale _x5 1x2 0x1}
      - {series: 'llm_sidecar_incident_info{job="llm", instance="a", cause="demand", summary="More.", action="Add one."}', values: _ 1x1 stale 1x1 stale _x5 1x2 stale}
    alert_rule_test:
      - eval_time: 2m45s
        alertname: LLMIncident
        exp_alerts: &demand
          - exp_labels: {severity: critical, job: llm}
            exp_annotations:
              cause: demand
              summary: llm has an incident, demand, at a. More.
              action: Add one.
              runbook: docs/reference/incidents.md#demand
      - {eval_time: 3m45s, alertname: LLMIncident}
    promql_expr_test:
      - eval_time: 3m30s
        expr: sum(ALERTS_FOR_STATE{alertname="LLMIncident"})
        exp_samples: [{value: 15}]

  # Prometheus 2 counts a sample on the edge of a window and 3 does not, so they differ by a step.
  - name: the incident of a sidecar that is gone ends after 3 minutes, if another answers and has none
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_build_info{job="llm", instance="healthy"}', values: 1x20}
      - {series: 'llm_sidecar_build_info{job="llm", instance="a"}', values: 1x4 stale}
      - {series: 'llm_sidecar_incident_open{job="llm", instance="a", cause="demand"}', values: 1x4 stale}
      - {series: 'llm_sidecar_incident_info{job="llm", instance="a", cause="demand", summary="More.", action="Add one."}', values: 1x4 stale}
    alert_rule_test:
      - {eval_time: 3m45s, alertname: LLMIncident, exp_alerts: *demand}
      - {eval_time: 4m15s, alertname: LLMIncident}

  - name: with the last sidecar down, LLMSidecarDown joins the page, which ends only when one answers
    interval: 1m
    input_series:
      - {series: 'up{job="llm", instance="a"}', values: 1x1 0x77 1x1}
      - {series: 'llm_sidecar_build_info{job="llm", instance="a"}', values: 1x1 stale _x77 1x1}
      - {series: 'llm_sidecar_incident_open{job="llm", instance="a", cause="demand"}', values: 1x1 stale _x77 0x1}
      - {series: 'llm_sidecar_incident_info{job="llm", instance="a", cause="demand", summary="More.", action="Add one."}', values: 1x1 stale}
    alert_rule_test:
      - {eval_time: 79m45s, alertname: LLMIncident, exp_alerts: *demand}
      - {eval_time: 80m, alertname: LLMIncident}
    promql_expr_test:
      - eval_time: 4m
        expr: group by (alertname) (ALERTS{severity="critical", alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="LLMIncident"}', value: 1}
          - {labels: '{alertname="LLMSidecarDown"}', value: 1}

  - name: a service that loses its last target keeps its page for an hour, and then only a ticket
    interval: 1m
    input_series:
      - {series: 'up{job="llm", instance="a"}', values: 1x1 stale}
      - {series: 'llm_sidecar_build_info{job="llm", instance="a"}', values: 1x1 stale}
      - {series: 'llm_sidecar_incident_open{job="llm", instance="a", cause="demand"}', values: 1x1 stale}
      - {series: 'llm_sidecar_incident_info{job="llm", instance="a", cause="demand", summary="More.", action="Add one."}', values: 1x1 stale}
    alert_rule_test:
      - {eval_time: 61m30s, alertname: LLMIncident, exp_alerts: *demand}
    promql_expr_test:
      - eval_time: 62m
        expr: group by (alertname) (ALERTS)
        exp_samples: [{labels: '{alertname="LLMSidecarMissing"}', value: 1}]

  - name: it pages even if the series with the words is dropped
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_incident_open{job="llm", instance="a", cause="demand"}', values: 1x1}
    alert_rule_test:
      - eval_time: 15s
        alertname: LLMIncident
        exp_alerts:
          - exp_labels: {severity: critical, job: llm}
            exp_annotations:
              cause: demand
              summary: llm has an incident, demand, at a.
              action: ""
              runbook: docs/reference/incidents.md#demand

  - name: an engine is down when an incident says so, or that a load is too long
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_incident_open{job="down", instance="a", cause="engine_down"}', values: 0x3 1x1}
      - {series: 'llm_sidecar_incident_open{job="loading", instance="b", cause="model_loading"}', values: 0x3 1x1}
      - {series: 'llm_sidecar_incident_open{job="errors", instance="c", cause="engine_errors"}', values: 1x5}
      - {series: 'llm_sidecar_upstream_up{job="no-incident", instance="d", upstream="u"}', values: 0x5}
    alert_rule_test:
      - {eval_time: 45s, alertname: LLMUpstreamDown}
      - eval_time: 1m
        alertname: LLMUpstreamDown
        exp_alerts:
          - exp_labels: {severity: info, job: down}
            exp_annotations:
              summary: An engine of down is down, or is taking too long to load
              runbook: docs/reference/alerts.md#llmupstreamdown
          - exp_labels: {severity: info, job: loading}
            exp_annotations:
              summary: An engine of loading is down, or is taking too long to load
              runbook: docs/reference/alerts.md#llmupstreamdown

  - name: a stall names the sidecar's only engine, or the one that holds requests and is silent
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_incident_open{job="llm", instance="lone", cause="engine_stalled"}', values: 0x3 1x1}
      - {series: 'llm_sidecar_upstream_up{job="llm", instance="lone", upstream="u"}', values: 1x5}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="lone", upstream="u"}', values: 0x5}
      - {series: 'llm_sidecar_incident_open{job="llm", instance="three", cause="engine_stalled"}', values: 0x3 1x1}
      - {series: 'llm_sidecar_upstream_up{job="llm", instance="three", upstream="frozen"}', values: 1x5}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="three", upstream="frozen"}', values: 2x5}
      - {series: 'llm_sidecar_output_events_total{job="llm", instance="three", upstream="frozen"}', values: 7x5}
      - {series: 'llm_sidecar_upstream_up{job="llm", instance="three", upstream="producing"}', values: 1x5}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="three", upstream="producing"}', values: 2x5}
      - {series: 'llm_sidecar_output_events_total{job="llm", instance="three", upstream="producing"}', values: 0+9x5}
      - {series: 'llm_sidecar_upstream_up{job="llm", instance="three", upstream="idle"}', values: 1x5}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="three", upstream="idle"}', values: 0x5}
      - {series: 'llm_sidecar_incident_open{job="llm", instance="flooded", cause="demand"}', values: 1x5}
      - {series: 'llm_sidecar_upstream_up{job="llm", instance="flooded", upstream="u"}', values: 1x5}
    alert_rule_test:
      - {eval_time: 45s, alertname: LLMEngineStalled}
      - eval_time: 1m
        alertname: LLMEngineStalled
        exp_alerts:
          - exp_labels: {severity: info, job: llm, instance: lone, upstream: u}
            exp_annotations:
              summary: Engine u behind lone has stalled
              runbook: docs/reference/alerts.md#llmenginestalled
          - exp_labels: {severity: info, job: llm, instance: three, upstream: frozen}
            exp_annotations:
              summary: Engine frozen behind three has stalled
              runbook: docs/reference/alerts.md#llmenginestalled

  - name: overdue waits and the engine's queue are told only during an incident, summed over a fleet
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_incident_open{job="llm", instance="a", cause="demand"}', values: 0x3 1x2}
      - {series: 'llm_sidecar_overdue_requests{job="llm", instance="a", class="chat", objective="wait"}', values: 2x4 0x1}
      - {series: 'llm_sidecar_overdue_requests{job="llm", instance="b", class="chat", objective="wait"}', values: 1x4 0x1}
      - {series: 'llm_sidecar_overdue_requests{job="llm", instance="a", class="batch", objective="deadline"}', values: 9x6}
      - {series: 'llm_sidecar_slo_target_seconds{job="llm", instance="a", class="chat", objective="wait"}', values: 3.3x6}
      - {series: 'llm_sidecar_slo_target_seconds{job="llm", instance="a", class="chat", objective="completion"}', values: 600x6}
      - {series: 'llm_sidecar_oldest_wait_seconds{job="llm", instance="a", class="chat"}', values: 0+15x6}
      - {series: 'llm_sidecar_engine_waiting_requests{job="llm", instance="a", upstream="u"}', values: 6x4 0x1}
      - {series: 'llm_sidecar_overdue_requests{job="llm", namespace="calm", instance="c", class="chat", objective="wait"}', values: 50x6}
      - {series: 'llm_sidecar_engine_waiting_requests{job="llm", namespace="calm", instance="c", upstream="u"}', values: 50x6}
    alert_rule_test:
      - {eval_time: 45s, alertname: LLMWaitTargetBreached}
      - eval_time: 1m
        alertname: LLMWaitTargetBreached
        exp_alerts:
          - exp_labels: {severity: info, job: llm, class: chat}
            exp_annotations:
              summary: 3 chat requests to llm are waiting past the target of 3.3s, the oldest for 1m 0s
              runbook: docs/reference/alerts.md#llmwaittargetbreached
      - {eval_time: 1m15s, alertname: LLMWaitTargetBreached}
      - {eval_time: 45s, alertname: LLMEngineQueueing}
      - eval_time: 1m
        alertname: LLMEngineQueueing
        exp_alerts:
          - exp_labels: {severity: info, job: llm}
            exp_annotations:
              summary: 6 requests to llm are queued inside the engine
              runbook: docs/reference/alerts.md#llmenginequeueing
      - {eval_time: 1m15s, alertname: LLMEngineQueueing}
