rule_files: [availability.rules.yml, waiting.rules.yml]
group_eval_order: [llm-sidecar-availability, llm-sidecar-waiting]
evaluation_interval: 15s

tests:
  - name: three overdue requests page after a minute, summed over a fleet, with nothing completing
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_overdue_requests{job="llm", namespace="prod", instance="a", class="chat", objective="wait"}', values: 0x3 2x8 0x4}
      - {series: 'llm_sidecar_overdue_requests{job="llm", namespace="prod", instance="b", class="chat", objective="wait"}', values: 0x3 1x8 0x4}
      - {series: 'llm_sidecar_in_flight_requests{job="llm", namespace="prod", instance="a", class="chat", phase="awaiting_output"}', values: 3x17}
      - {series: 'llm_sidecar_in_flight_requests{job="llm", namespace="prod", instance="b", class="chat", phase="streaming"}', values: 27x17}
      - {series: 'llm_sidecar_slo_target_seconds{job="llm", namespace="prod", instance="a", class="chat", objective="wait"}', values: 3.3x17}
      - {series: 'llm_sidecar_slo_target_seconds{job="llm", namespace="prod", instance="a", class="chat", objective="completion"}', values: 600x17}
      - {series: 'llm_sidecar_oldest_wait_seconds{job="llm", namespace="prod", instance="a", class="chat"}', values: 0x3 4+15x13}
      # Too few; and another service, though its job has the same name.
      - {series: 'llm_sidecar_overdue_requests{job="llm", namespace="few", instance="c", class="chat", objective="wait"}', values: 2x17}
      - {series: 'llm_sidecar_in_flight_requests{job="llm", namespace="few", instance="c", class="chat", phase="queued"}', values: 2x17}
      - {series: 'llm_sidecar_overdue_requests{job="small-share", instance="d", class="chat", objective="wait"}', values: 3x17}
      - {series: 'llm_sidecar_in_flight_requests{job="small-share", instance="d", class="chat", phase="streaming"}', values: 31x17}
      - {series: 'llm_sidecar_overdue_requests{job="deadlines", instance="e", class="chat", objective="deadline"}', values: 9x17}
      - {series: 'llm_sidecar_in_flight_requests{job="deadlines", instance="e", class="chat", phase="streaming"}', values: 9x17}
    alert_rule_test:
      - {eval_time: 1m45s, alertname: LLMWaitTargetBreached}
      - eval_time: 2m
        alertname: LLMWaitTargetBreached
        exp_alerts:
          - exp_labels: {severity: critical, job: llm, namespace: prod, class: chat}
            exp_annotations:
              summary: 3 chat requests to llm are waiting past the target of 3.3s, the oldest for 1m 4s
              runbook: docs/alerts.md#llmwaittargetbreached
      - {eval_time: 3m15s, alertname: LLMWaitTargetBreached}
      - {eval_time: 1m45s, alertname: LLMRecentlyPaged}
      - eval_time: 2m
        alertname: LLMRecentlyPaged
        exp_alerts: &recently
          - exp_labels: {severity: info, window: 2m, job: llm, namespace: prod}
            exp_annotations:
              summary: llm had a page in the last 2 minutes
              runbook: docs/alerts.md#llmrecentlypaged
      - {eval_time: 4m45s, alertname: LLMRecentlyPaged, exp_alerts: *recently}
      - {eval_time: 5m15s, alertname: LLMRecentlyPaged}

  - name: late requests that are few among long answers page by their share of verdicts
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_overdue_requests{job="llm", class="chat", objective="wait"}', values: 0x3 5x8}
      - {series: 'llm_sidecar_in_flight_requests{job="llm", class="chat", phase="streaming"}', values: 100x12}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="chat", objective="wait", verdict="missed"}', values: 0+26x12}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="chat", objective="wait", verdict="met"}', values: 0+74x12}
      # These do not water the misses down, and are no misses themselves.
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="chat", objective="wait", verdict="unmeasured"}', values: 0+900x12}
      - {series: 'llm_sidecar_slo_verdicts_total{job="under", class="chat", objective="wait", verdict="unmeasured"}', values: 0+900x12}
      - {series: 'llm_sidecar_overdue_requests{job="under", class="chat", objective="wait"}', values: 0x3 5x8}
      - {series: 'llm_sidecar_in_flight_requests{job="under", class="chat", phase="streaming"}', values: 100x12}
      - {series: 'llm_sidecar_slo_verdicts_total{job="under", class="chat", objective="wait", verdict="missed"}', values: 0+24x12}
      - {series: 'llm_sidecar_slo_verdicts_total{job="under", class="chat", objective="wait", verdict="met"}', values: 0+76x12}
    alert_rule_test:
      - {eval_time: 1m45s, alertname: LLMWaitTargetBreached}
      - eval_time: 2m
        alertname: LLMWaitTargetBreached
        exp_alerts:
          - exp_labels: {severity: critical, job: llm, class: chat}
            exp_annotations:
              summary: 5 chat requests to llm are waiting past the target
              runbook: docs/alerts.md#llmwaittargetbreached

  - name: requests that wait for a model to load page nobody
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_upstream_up{job="llm", instance="a", upstream="u"}', values: 1x3 0x20}
      - {series: 'llm_sidecar_upstream_loading{job="llm", instance="a", upstream="u"}', values: 0x3 1x20}
      - {series: 'llm_sidecar_overdue_requests{job="llm", instance="a", class="chat", objective="wait"}', values: 0x3 5x20}
      - {series: 'llm_sidecar_in_flight_requests{job="llm", instance="a", class="chat", phase="awaiting_output"}', values: 0x3 5x20}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="a", upstream="u"}', values: 0x3 5x20}
      - {series: 'llm_sidecar_output_events_total{job="llm", instance="a", upstream="u"}', values: 7x24}
    alert_rule_test:
      - {eval_time: 6m, alertname: LLMWaitTargetBreached}
      - {eval_time: 6m, alertname: LLMEngineStalled}

  - name: a queue inside the engine pages for traffic that does not stream
    interval: 15s
    input_series:
      # Each of these three serves one request a second. The first sends as many to the overflow.
      - {series: 'llm_sidecar_engine_waiting_requests{job="llm", instance="a", upstream="u"}', values: 0x11 6x10}
      - {series: 'llm_sidecar_outcomes_total{job="llm", instance="a", class="chat", outcome="completed"}', values: 0+30x22}
      - {series: 'llm_sidecar_overflow_requests_total{job="llm", instance="a", class="chat", outcome="completed"}', values: 0+15x22}
      - {series: 'llm_sidecar_in_flight_requests{job="llm", instance="a", class="chat", phase="awaiting_output"}', values: 8x22}
      - {series: 'llm_sidecar_slo_target_seconds{job="llm", instance="a", class="chat", objective="wait"}', values: 5x22}
      - {series: 'llm_sidecar_engine_waiting_requests{job="within-target", instance="b", upstream="u"}', values: 0x11 4x10}
      - {series: 'llm_sidecar_outcomes_total{job="within-target", instance="b", class="chat", outcome="completed"}', values: 0+15x22}
      - {series: 'llm_sidecar_in_flight_requests{job="within-target", instance="b", class="chat", phase="awaiting_output"}', values: 8x22}
      - {series: 'llm_sidecar_slo_target_seconds{job="within-target", instance="b", class="chat", objective="wait"}', values: 5x22}
      - {series: 'llm_sidecar_engine_waiting_requests{job="batch", instance="c", upstream="u"}', values: 0x11 500x10}
      - {series: 'llm_sidecar_outcomes_total{job="batch", instance="c", class="batch", outcome="completed"}', values: 0+15x22}
      - {series: 'llm_sidecar_in_flight_requests{job="batch", instance="c", class="batch", phase="awaiting_output"}', values: 508x22}
      - {series: 'llm_sidecar_in_flight_requests{job="batch", instance="c", class="chat", phase="awaiting_output"}', values: 1x22}
      - {series: 'llm_sidecar_slo_target_seconds{job="batch", instance="c", class="chat", objective="wait"}', values: 5x22}
      - {series: 'llm_sidecar_engine_waiting_requests{job="few", instance="d", upstream="u"}', values: 2x22}
      - {series: 'llm_sidecar_outcomes_total{job="few", instance="d", class="chat", outcome="completed"}', values: 0x22}
      - {series: 'llm_sidecar_in_flight_requests{job="few", instance="d", class="chat", phase="awaiting_output"}', values: 3x22}
      - {series: 'llm_sidecar_slo_target_seconds{job="few", instance="d", class="chat", objective="wait"}', values: 5x22}
    alert_rule_test:
      - {eval_time: 4m45s, alertname: LLMEngineQueueing}
      - eval_time: 5m
        alertname: LLMEngineQueueing
        exp_alerts:
          - exp_labels: {severity: critical, job: llm}
            exp_annotations:
              summary: 6 requests to llm are queued inside the engine, more than it can start within the wait target
              runbook: docs/alerts.md#llmenginequeueing

  # Prometheus 2 counts a sample on the edge of a window and 3 does not, so they differ by a step.
  - name: a frozen engine pages, and a slow or silent healthy one does not
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="streams", upstream="u"}', values: 2x20}
      - {series: 'llm_sidecar_output_events_total{job="llm", instance="streams", upstream="u"}', values: 0+100x4 400x15}
      - {series: 'llm_sidecar_overdue_requests{job="llm", instance="streams", class="chat", objective="silence"}', values: 0x6 2x13}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="no-streams", upstream="u"}', values: 5x20}
      - {series: 'llm_sidecar_output_events_total{job="llm", instance="no-streams", upstream="u"}', values: 0x20}
      - {series: 'llm_sidecar_engine_output_tokens_total{job="llm", instance="no-streams", upstream="u"}', values: 0+100x4 400x15}
      - {series: 'llm_sidecar_upstream_info{job="llm", instance="no-streams", upstream="u", engine="vllm"}', values: 1x20}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="producing", upstream="u"}', values: 5x20}
      - {series: 'llm_sidecar_output_events_total{job="llm", instance="producing", upstream="u"}', values: 0+1x20}
      - {series: 'llm_sidecar_overdue_requests{job="llm", instance="producing", class="chat", objective="wait"}', values: 4x20}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="one-request", upstream="u"}', values: 1x20}
      - {series: 'llm_sidecar_output_events_total{job="llm", instance="one-request", upstream="u"}', values: 0x20}
      - {series: 'llm_sidecar_overdue_requests{job="llm", instance="one-request", class="chat", objective="wait"}', values: 1x20}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="long-answers", upstream="u"}', values: 5x20}
      - {series: 'llm_sidecar_output_events_total{job="llm", instance="long-answers", upstream="u"}', values: 0x20}
      - {series: 'llm_sidecar_engine_output_tokens_total{job="llm", instance="long-answers", upstream="u"}', values: 0+100x20}
      - {series: 'llm_sidecar_upstream_info{job="llm", instance="long-answers", upstream="u", engine="vllm"}', values: 1x20}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="counts-at-the-end", upstream="u"}', values: 5x20}
      - {series: 'llm_sidecar_output_events_total{job="llm", instance="counts-at-the-end", upstream="u"}', values: 0x20}
      - {series: 'llm_sidecar_engine_output_tokens_total{job="llm", instance="counts-at-the-end", upstream="u"}', values: 0x20}
      - {series: 'llm_sidecar_upstream_info{job="llm", instance="counts-at-the-end", upstream="u", engine="llamacpp"}', values: 1x20}
      - {series: 'llm_sidecar_overdue_requests{job="llm", instance="counts-at-the-end", class="chat", objective="deadline"}', values: 5x20}
    alert_rule_test:
      - {eval_time: 2m30s, alertname: LLMEngineStalled}
      - eval_time: 3m
        alertname: LLMEngineStalled
        exp_alerts:
          - exp_labels: {severity: critical, job: llm, instance: streams, upstream: u}
            exp_annotations:
              summary: Engine u behind streams holds 2 requests and has produced nothing for about two minutes
              runbook: docs/alerts.md#llmenginestalled
          - exp_labels: {severity: critical, job: llm, instance: no-streams, upstream: u}
            exp_annotations:
              summary: Engine u behind no-streams holds 5 requests and has produced nothing for about two minutes
              runbook: docs/alerts.md#llmenginestalled

  - name: one upstream's load excuses neither the waits nor a stall of another
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_upstream_up{job="llm", instance="a", upstream="u"}', values: 0x12}
      - {series: 'llm_sidecar_upstream_up{job="llm", instance="a", upstream="v"}', values: 1x12}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="a", upstream="u"}', values: 2x12}
      - {series: 'llm_sidecar_output_events_total{job="llm", instance="a", upstream="u"}', values: 0x12}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="a", upstream="v"}', values: 2x12}
      - {series: 'llm_sidecar_output_events_total{job="llm", instance="a", upstream="v"}', values: 0x12}
      - {series: 'llm_sidecar_overdue_requests{job="llm", instance="a", class="chat", objective="wait"}', values: 4x12}
      - {series: 'llm_sidecar_in_flight_requests{job="llm", instance="a", class="chat", phase="awaiting_output"}', values: 4x12}
    alert_rule_test:
      - eval_time: 1m
        alertname: LLMWaitTargetBreached
        exp_alerts:
          - exp_labels: {severity: critical, job: llm, class: chat}
            exp_annotations:
              summary: 4 chat requests to llm are waiting past the target
              runbook: docs/alerts.md#llmwaittargetbreached
      - eval_time: 3m
        alertname: LLMEngineStalled
        exp_alerts:
          - exp_labels: {severity: critical, job: llm, instance: a, upstream: v}
            exp_annotations:
              summary: Engine v behind a holds 2 requests and has produced nothing for about two minutes
              runbook: docs/alerts.md#llmenginestalled

  - name: long answers are no stall for the sidecar's own queue, or for another upstream's count
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="queued", upstream="u"}', values: 2x12}
      - {series: 'llm_sidecar_output_events_total{job="llm", instance="queued", upstream="u"}', values: 0x12}
      - {series: 'llm_sidecar_overdue_requests{job="llm", instance="queued", class="chat", objective="wait"}', values: 2x12}
      - {series: 'llm_sidecar_in_flight_requests{job="llm", instance="queued", class="chat", phase="queued"}', values: 2x12}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="sent", upstream="u"}', values: 2x12}
      - {series: 'llm_sidecar_output_events_total{job="llm", instance="sent", upstream="u"}', values: 0x12}
      - {series: 'llm_sidecar_overdue_requests{job="llm", instance="sent", class="chat", objective="wait"}', values: 3x12}
      - {series: 'llm_sidecar_in_flight_requests{job="llm", instance="sent", class="chat", phase="queued"}', values: 2x12}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="silent", upstream="u"}', values: 2x12}
      - {series: 'llm_sidecar_output_events_total{job="llm", instance="silent", upstream="u"}', values: 0x12}
      - {series: 'llm_sidecar_overdue_requests{job="llm", instance="silent", class="chat", objective="silence"}', values: 2x12}
      - {series: 'llm_sidecar_in_flight_requests{job="llm", instance="silent", class="chat", phase="queued"}', values: 9x12}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="mixed", upstream="u"}', values: 2x12}
      - {series: 'llm_sidecar_output_events_total{job="llm", instance="mixed", upstream="u"}', values: 0x12}
      - {series: 'llm_sidecar_engine_output_tokens_total{job="llm", instance="mixed", upstream="v"}', values: 0+9x12}
      - {series: 'llm_sidecar_upstream_info{job="llm", instance="mixed", upstream="v", engine="vllm"}', values: 1x12}
    alert_rule_test:
      - eval_time: 3m
        alertname: LLMEngineStalled
        exp_alerts:
          - exp_labels: {severity: critical, job: llm, instance: sent, upstream: u}
            exp_annotations:
              summary: Engine u behind sent holds 2 requests and has produced nothing for about two minutes
              runbook: docs/alerts.md#llmenginestalled
          - exp_labels: {severity: critical, job: llm, instance: silent, upstream: u}
            exp_annotations:
              summary: Engine u behind silent holds 2 requests and has produced nothing for about two minutes
              runbook: docs/alerts.md#llmenginestalled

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
              runbook: docs/alerts.md#llmbackloggrowing
          - exp_labels: {severity: warning, job: frozen}
            exp_annotations:
              summary: The backlog of frozen has grown to 42 requests, and none is being served
              runbook: docs/alerts.md#llmbackloggrowing
