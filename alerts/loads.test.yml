# Which loads page nobody, and when each stops being ordinary. The webhook is given the same cases.
rule_files: [availability.rules.yml, waiting.rules.yml, budget.rules.yml]
group_eval_order: [llm-sidecar-availability, llm-sidecar-waiting, llm-sidecar-budget, llm-sidecar-budget-days]
evaluation_interval: 15s

tests:
  - name: a vLLM that restarts in under 8 minutes pages nobody, though requests fail and wait
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_upstream_up{job="llm", instance="a", upstream="u"}', values: 1x7 0x30 1x41}
      - {series: 'llm_sidecar_upstream_info{job="llm", instance="a", upstream="u", engine="vllm"}', values: 1x7 stale _x30 1x41}
      - {series: 'llm_sidecar_engine_restarts_total{job="llm", instance="a", upstream="u"}', values: 0x38 1x41}
      - {series: 'llm_sidecar_outcomes_total{job="llm", instance="a", class="chat", outcome="upstream_error"}', values: 0x7 2+2x30 62x41}
      - {series: 'llm_sidecar_overdue_requests{job="llm", instance="a", class="chat", objective="wait"}', values: 0x7 5x30 0x41}
      - {series: 'llm_sidecar_in_flight_requests{job="llm", instance="a", class="chat", phase="awaiting_output"}', values: 0x7 5x30 0x41}
      - {series: 'llm_sidecar_slo_goal_ratio{job="llm", instance="a", class="chat"}', values: 0.99x80}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="chat", objective="on_time", verdict="missed"}', values: 0x7 2+2x34 70x37}
    alert_rule_test:
      - {eval_time: 9m30s, alertname: LLMWaitTargetBreached}
    promql_expr_test:
      - {eval_time: 20m, expr: 'max_over_time(ALERTS{severity="critical", alertstate="firing"}[20m])'}

  - name: a vLLM that stays down has 8 minutes, or 15 if its starts average over 4
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_upstream_up{job="quick", instance="a", upstream="u"}', values: 1x7 0x72}
      - {series: 'llm_sidecar_upstream_info{job="quick", instance="a", upstream="u", engine="vllm"}', values: 1x7 stale}
      - {series: 'llm_sidecar_cold_start_seconds_sum{job="quick", instance="a", upstream="u"}', values: 480x80}
      - {series: 'llm_sidecar_cold_start_seconds_count{job="quick", instance="a", upstream="u"}', values: 2x80}
      - {series: 'llm_sidecar_overdue_requests{job="quick", instance="a", class="chat", objective="wait"}', values: 0x7 5x72}
      - {series: 'llm_sidecar_in_flight_requests{job="quick", instance="a", class="chat", phase="awaiting_output"}', values: 0x7 5x72}
      - {series: 'llm_sidecar_upstream_up{job="slow", instance="a", upstream="u"}', values: 1x7 0x72}
      - {series: 'llm_sidecar_upstream_info{job="slow", instance="a", upstream="u", engine="vllm"}', values: 1x7 stale}
      - {series: 'llm_sidecar_cold_start_seconds_sum{job="slow", instance="a", upstream="u"}', values: 482x80}
      - {series: 'llm_sidecar_cold_start_seconds_count{job="slow", instance="a", upstream="u"}', values: 2x80}
      - {series: 'llm_sidecar_overdue_requests{job="slow", instance="a", class="chat", objective="wait"}', values: 0x7 5x72}
      - {series: 'llm_sidecar_in_flight_requests{job="slow", instance="a", class="chat", phase="awaiting_output"}', values: 0x7 5x72}
    alert_rule_test:
      - {eval_time: 10m30s, alertname: LLMWaitTargetBreached}
      - eval_time: 11m
        alertname: LLMWaitTargetBreached
        exp_alerts:
          - exp_labels: {severity: critical, job: quick, class: chat}
            exp_annotations:
              summary: 5 chat requests to quick are waiting past the target
              runbook: docs/alerts.md#llmwaittargetbreached
      - {eval_time: 11m30s, alertname: LLMUpstreamDown}
      - eval_time: 12m
        alertname: LLMUpstreamDown
        exp_alerts:
          - exp_labels: {severity: critical, job: quick}
            exp_annotations:
              summary: No engine of quick is ready for requests (0 of 1)
              runbook: docs/alerts.md#llmupstreamdown
      - eval_time: 17m30s
        alertname: LLMWaitTargetBreached
        exp_alerts:
          - exp_labels: {severity: critical, job: quick, class: chat}
            exp_annotations:
              summary: 5 chat requests to quick are waiting past the target
              runbook: docs/alerts.md#llmwaittargetbreached
      - eval_time: 18m
        alertname: LLMWaitTargetBreached
        exp_alerts:
          - exp_labels: {severity: critical, job: quick, class: chat}
            exp_annotations:
              summary: 5 chat requests to quick are waiting past the target
              runbook: docs/alerts.md#llmwaittargetbreached
          - exp_labels: {severity: critical, job: slow, class: chat}
            exp_annotations:
              summary: 5 chat requests to slow are waiting past the target
              runbook: docs/alerts.md#llmwaittargetbreached
      - eval_time: 18m30s
        alertname: LLMUpstreamDown
        exp_alerts:
          - exp_labels: {severity: critical, job: quick}
            exp_annotations:
              summary: No engine of quick is ready for requests (0 of 1)
              runbook: docs/alerts.md#llmupstreamdown
      - eval_time: 19m
        alertname: LLMUpstreamDown
        exp_alerts:
          - exp_labels: {severity: critical, job: quick}
            exp_annotations:
              summary: No engine of quick is ready for requests (0 of 1)
              runbook: docs/alerts.md#llmupstreamdown
          - exp_labels: {severity: critical, job: slow}
            exp_annotations:
              summary: No engine of slow is ready for requests (0 of 1)
              runbook: docs/alerts.md#llmupstreamdown

  - name: a vLLM whose absence has let 100 requests down is an outage
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_upstream_up{job="busy", instance="a", upstream="u"}', values: 1x7 0x12}
      - {series: 'llm_sidecar_upstream_info{job="busy", instance="a", upstream="u", engine="vllm"}', values: 1x7 stale}
      - {series: 'llm_sidecar_outcomes_total{job="busy", instance="a", class="chat", outcome="upstream_error"}', values: 0x7 100x12}
      - {series: 'llm_sidecar_slo_verdicts_total{job="busy", instance="a", class="chat", objective="on_time", verdict="missed"}', values: 0x7 100x12}
      - {series: 'llm_sidecar_upstream_up{job="quiet", instance="a", upstream="u"}', values: 1x7 0x12}
      - {series: 'llm_sidecar_upstream_info{job="quiet", instance="a", upstream="u", engine="vllm"}', values: 1x7 stale}
      - {series: 'llm_sidecar_outcomes_total{job="quiet", instance="a", class="chat", outcome="upstream_error"}', values: 0x7 99x12}
      - {series: 'llm_sidecar_slo_verdicts_total{job="quiet", instance="a", class="chat", objective="on_time", verdict="missed"}', values: 0x7 99x12}
    alert_rule_test:
      - {eval_time: 3m45s, alertname: LLMUpstreamDown}
      - eval_time: 4m
        alertname: LLMUpstreamDown
        exp_alerts:
          - exp_labels: {severity: critical, job: busy}
            exp_annotations:
              summary: No engine of busy is ready for requests (0 of 1)
              runbook: docs/alerts.md#llmupstreamdown

  - name: an engine that opens its port before it loads, or a whole fleet, is down at once
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_upstream_up{job="llama", instance="a", upstream="u"}', values: 1x7 0x8}
      - {series: 'llm_sidecar_upstream_info{job="llama", instance="a", upstream="u", engine="llamacpp"}', values: 1x7 stale}
      - {series: 'llm_sidecar_outcomes_total{job="llama", instance="a", class="chat", outcome="upstream_error"}', values: 0x7 3x8}
      - {series: 'llm_sidecar_overdue_requests{job="llama", instance="a", class="chat", objective="wait"}', values: 0x7 5x8}
      - {series: 'llm_sidecar_in_flight_requests{job="llama", instance="a", class="chat", phase="awaiting_output"}', values: 0x7 5x8}
      - {series: 'llm_sidecar_upstream_up{job="fleet", instance="a", upstream="u"}', values: 1x7 0x8}
      - {series: 'llm_sidecar_upstream_info{job="fleet", instance="a", upstream="u", engine="vllm"}', values: 1x7 stale}
      - {series: 'llm_sidecar_upstream_up{job="fleet", instance="a", upstream="v"}', values: 1x7 0x8}
      - {series: 'llm_sidecar_upstream_info{job="fleet", instance="a", upstream="v", engine="vllm"}', values: 1x7 stale}
      - {series: 'llm_sidecar_overdue_requests{job="fleet", instance="a", class="chat", objective="wait"}', values: 0x7 5x8}
      - {series: 'llm_sidecar_in_flight_requests{job="fleet", instance="a", class="chat", phase="awaiting_output"}', values: 0x7 5x8}
    alert_rule_test:
      - {eval_time: 2m45s, alertname: LLMWaitTargetBreached}
      - eval_time: 3m
        alertname: LLMWaitTargetBreached
        exp_alerts:
          - exp_labels: {severity: critical, job: llama, class: chat}
            exp_annotations:
              summary: 5 chat requests to llama are waiting past the target
              runbook: docs/alerts.md#llmwaittargetbreached
          - exp_labels: {severity: critical, job: fleet, class: chat}
            exp_annotations:
              summary: 5 chat requests to fleet are waiting past the target
              runbook: docs/alerts.md#llmwaittargetbreached
      - {eval_time: 3m45s, alertname: LLMUpstreamDown}
      - eval_time: 4m
        alertname: LLMUpstreamDown
        exp_alerts:
          - exp_labels: {severity: critical, job: llama}
            exp_annotations:
              summary: No engine of llama is ready for requests (0 of 1)
              runbook: docs/alerts.md#llmupstreamdown
          - exp_labels: {severity: critical, job: fleet}
            exp_annotations:
              summary: No engine of fleet is ready for requests (0 of 2)
              runbook: docs/alerts.md#llmupstreamdown

  - name: a second restart within half an hour is a crash loop
    interval: 15s
    input_series:
      # Each came back at 1m. One falls again at 28m, and the other at 31m15s.
      - {series: 'llm_sidecar_upstream_up{job="again", instance="a", upstream="u"}', values: 0x3 1x107 0x28}
      - {series: 'llm_sidecar_upstream_info{job="again", instance="a", upstream="u", engine="vllm"}', values: 1x111 stale}
      - {series: 'llm_sidecar_engine_restarts_total{job="again", instance="a", upstream="u"}', values: 0x3 1x136}
      - {series: 'llm_sidecar_outcomes_total{job="again", instance="a", class="chat", outcome="upstream_error"}', values: 0x111 3x28}
      - {series: 'llm_sidecar_overdue_requests{job="again", instance="a", class="chat", objective="wait"}', values: 0x111 5x28}
      - {series: 'llm_sidecar_in_flight_requests{job="again", instance="a", class="chat", phase="awaiting_output"}', values: 0x111 5x28}
      - {series: 'llm_sidecar_upstream_up{job="later", instance="a", upstream="u"}', values: 0x3 1x120 0x15}
      - {series: 'llm_sidecar_upstream_info{job="later", instance="a", upstream="u", engine="vllm"}', values: 1x124 stale}
      - {series: 'llm_sidecar_engine_restarts_total{job="later", instance="a", upstream="u"}', values: 0x3 1x136}
      - {series: 'llm_sidecar_outcomes_total{job="later", instance="a", class="chat", outcome="upstream_error"}', values: 0x124 3x15}
      - {series: 'llm_sidecar_overdue_requests{job="later", instance="a", class="chat", objective="wait"}', values: 0x124 5x15}
      - {series: 'llm_sidecar_in_flight_requests{job="later", instance="a", class="chat", phase="awaiting_output"}', values: 0x124 5x15}
    alert_rule_test:
      - {eval_time: 28m45s, alertname: LLMWaitTargetBreached}
      - eval_time: 29m
        alertname: LLMWaitTargetBreached
        exp_alerts:
          - exp_labels: {severity: critical, job: again, class: chat}
            exp_annotations:
              summary: 5 chat requests to again are waiting past the target
              runbook: docs/alerts.md#llmwaittargetbreached
      - {eval_time: 29m45s, alertname: LLMUpstreamDown}
      - eval_time: 30m
        alertname: LLMUpstreamDown
        exp_alerts:
          - exp_labels: {severity: critical, job: again}
            exp_annotations:
              summary: No engine of again is ready for requests (0 of 1)
              runbook: docs/alerts.md#llmupstreamdown
      - eval_time: 34m
        alertname: LLMWaitTargetBreached
        exp_alerts:
          - exp_labels: {severity: critical, job: again, class: chat}
            exp_annotations:
              summary: 5 chat requests to again are waiting past the target
              runbook: docs/alerts.md#llmwaittargetbreached
      - eval_time: 34m
        alertname: LLMUpstreamDown
        exp_alerts:
          - exp_labels: {severity: critical, job: again}
            exp_annotations:
              summary: No engine of again is ready for requests (0 of 1)
              runbook: docs/alerts.md#llmupstreamdown

  - name: Ollama takes 9 minutes to load a model, and pages nobody
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_upstream_up{job="llm", instance="a", upstream="u"}', values: 1x140}
      - {series: 'llm_sidecar_on_demand_load_seconds_total{job="llm", instance="a", upstream="u"}', values: 0x7 15+15x35 540x36}
      - {series: 'llm_sidecar_on_demand_loads_total{job="llm", instance="a", upstream="u"}', values: 0x7 1x72}
      - {series: 'llm_sidecar_overdue_requests{job="llm", instance="a", class="chat", objective="wait"}', values: 0x7 5x37 0x34}
      - {series: 'llm_sidecar_in_flight_requests{job="llm", instance="a", class="chat", phase="awaiting_output"}', values: 0x7 5x37 0x34}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="llm", instance="a", upstream="u"}', values: 0x7 5x37 0x34}
      - {series: 'llm_sidecar_output_events_total{job="llm", instance="a", upstream="u"}', values: 0x43 10+10x36}
      - {series: 'llm_sidecar_slo_goal_ratio{job="llm", instance="a", class="chat"}', values: 0.99x80}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="chat", objective="on_time", verdict="missed"}', values: 0x7 2+2x39 80x32}
    alert_rule_test:
      - {eval_time: 11m, alertname: LLMWaitTargetBreached}
      - {eval_time: 11m, alertname: LLMEngineStalled}
    promql_expr_test:
      - {eval_time: 20m, expr: 'max_over_time(ALERTS{severity="critical", alertstate="firing"}[20m])'}

  - name: a load on demand that does not end has 10 minutes
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_upstream_up{job="stuck", instance="a", upstream="u"}', values: 1x140}
      - {series: 'llm_sidecar_on_demand_load_seconds_total{job="stuck", instance="a", upstream="u"}', values: 0x7 15+15x48}
      - {series: 'llm_sidecar_on_demand_loads_total{job="stuck", instance="a", upstream="u"}', values: 0x7 1x48}
      - {series: 'llm_sidecar_overdue_requests{job="stuck", instance="a", class="chat", objective="wait"}', values: 0x7 5x48}
      - {series: 'llm_sidecar_in_flight_requests{job="stuck", instance="a", class="chat", phase="awaiting_output"}', values: 0x7 5x48}
      - {series: 'llm_sidecar_upstream_in_flight_requests{job="stuck", instance="a", upstream="u"}', values: 0x7 5x48}
      - {series: 'llm_sidecar_output_events_total{job="stuck", instance="a", upstream="u"}', values: 0x56}
    alert_rule_test:
      - {eval_time: 12m15s, alertname: LLMEngineStalled}
      - eval_time: 12m30s
        alertname: LLMEngineStalled
        exp_alerts:
          - exp_labels: {severity: critical, job: stuck, instance: a, upstream: u}
            exp_annotations:
              summary: Engine u behind a holds 5 requests and has produced nothing for about two minutes
              runbook: docs/alerts.md#llmenginestalled
      - {eval_time: 12m45s, alertname: LLMWaitTargetBreached}
      - eval_time: 13m
        alertname: LLMWaitTargetBreached
        exp_alerts:
          - exp_labels: {severity: critical, job: stuck, class: chat}
            exp_annotations:
              summary: 5 chat requests to stuck are waiting past the target
              runbook: docs/alerts.md#llmwaittargetbreached

  - name: waits that outlast a load on demand by two minutes page
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_upstream_up{job="llm", instance="a", upstream="u"}', values: 1x140}
      - {series: 'llm_sidecar_on_demand_load_seconds_total{job="llm", instance="a", upstream="u"}', values: 0x7 15+15x3 60x12}
      - {series: 'llm_sidecar_on_demand_loads_total{job="llm", instance="a", upstream="u"}', values: 0x7 1x16}
      - {series: 'llm_sidecar_overdue_requests{job="llm", instance="a", class="chat", objective="wait"}', values: 0x7 5x16}
      - {series: 'llm_sidecar_in_flight_requests{job="llm", instance="a", class="chat", phase="awaiting_output"}', values: 0x7 5x16}
    alert_rule_test:
      - {eval_time: 4m30s, alertname: LLMWaitTargetBreached}
      - eval_time: 4m45s
        alertname: LLMWaitTargetBreached
        exp_alerts:
          - exp_labels: {severity: critical, job: llm, class: chat}
            exp_annotations:
              summary: 5 chat requests to llm are waiting past the target
              runbook: docs/alerts.md#llmwaittargetbreached

  - name: the fifth load on demand in 10 minutes is thrashing
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_upstream_up{job="four", instance="a", upstream="u"}', values: 1x140}
      - {series: 'llm_sidecar_on_demand_load_seconds_total{job="four", instance="a", upstream="u"}', values: 0x7 5+5x28}
      - {series: 'llm_sidecar_on_demand_loads_total{job="four", instance="a", upstream="u"}', values: 0x7 1x3 2x3 3x3 4x16}
      - {series: 'llm_sidecar_overdue_requests{job="four", instance="a", class="chat", objective="wait"}', values: 0x7 5x28}
      - {series: 'llm_sidecar_in_flight_requests{job="four", instance="a", class="chat", phase="awaiting_output"}', values: 0x7 5x28}
      - {series: 'llm_sidecar_upstream_up{job="five", instance="a", upstream="u"}', values: 1x140}
      - {series: 'llm_sidecar_on_demand_load_seconds_total{job="five", instance="a", upstream="u"}', values: 0x7 5+5x28}
      - {series: 'llm_sidecar_on_demand_loads_total{job="five", instance="a", upstream="u"}', values: 0x7 1x3 2x3 3x3 4x3 5x12}
      - {series: 'llm_sidecar_overdue_requests{job="five", instance="a", class="chat", objective="wait"}', values: 0x7 5x28}
      - {series: 'llm_sidecar_in_flight_requests{job="five", instance="a", class="chat", phase="awaiting_output"}', values: 0x7 5x28}
    alert_rule_test:
      - {eval_time: 6m45s, alertname: LLMWaitTargetBreached}
      - eval_time: 7m
        alertname: LLMWaitTargetBreached
        exp_alerts:
          - exp_labels: {severity: critical, job: five, class: chat}
            exp_annotations:
              summary: 5 chat requests to five are waiting past the target
              runbook: docs/alerts.md#llmwaittargetbreached
      - eval_time: 9m
        alertname: LLMWaitTargetBreached
        exp_alerts:
          - exp_labels: {severity: critical, job: five, class: chat}
            exp_annotations:
              summary: 5 chat requests to five are waiting past the target
              runbook: docs/alerts.md#llmwaittargetbreached

  - name: a model that is loaded again every 6 minutes burns no page, unless requests fail
    interval: 15s
    input_series:
      - {series: 'llm_sidecar_upstream_up{job="idle", instance="a", upstream="u"}', values: 1x140}
      - {series: 'llm_sidecar_on_demand_load_seconds_total{job="idle", instance="a", upstream="u"}', values: 0x7 10x23 20x23 30x23 40x23 50x23}
      - {series: 'llm_sidecar_on_demand_loads_total{job="idle", instance="a", upstream="u"}', values: 0x7 1x23 2x23 3x23 4x23 5x23}
      - {series: 'llm_sidecar_slo_goal_ratio{job="idle", instance="a", class="chat"}', values: 0.99x127}
      - {series: 'llm_sidecar_slo_verdicts_total{job="idle", instance="a", class="chat", objective="on_time", verdict="missed"}', values: 0x7 5x23 10x23 15x23 20x23 25x23}
      - {series: 'llm_sidecar_upstream_up{job="failing", instance="a", upstream="u"}', values: 1x140}
      - {series: 'llm_sidecar_on_demand_load_seconds_total{job="failing", instance="a", upstream="u"}', values: 0x7 10x23 20x23 30x23 40x23 50x23}
      - {series: 'llm_sidecar_on_demand_loads_total{job="failing", instance="a", upstream="u"}', values: 0x7 1x23 2x23 3x23 4x23 5x23}
      - {series: 'llm_sidecar_slo_goal_ratio{job="failing", instance="a", class="chat"}', values: 0.99x127}
      - {series: 'llm_sidecar_slo_verdicts_total{job="failing", instance="a", class="chat", objective="on_time", verdict="missed"}', values: 0x7 5x23 10x23 15x23 20x23 25x23}
      - {series: 'llm_sidecar_outcomes_total{job="failing", instance="a", class="chat", outcome="upstream_error"}', values: 0x7 5x23 10x23 15x23 20x23 25x23}
    promql_expr_test:
      - {eval_time: 31m, expr: 'max_over_time(ALERTS{severity="critical", alertstate="firing", job="idle"}[31m])'}
      - eval_time: 31m
        expr: group by (job) (ALERTS{alertname="LLMBudgetBurningSteadily", alertstate="firing"})
        exp_samples: [{labels: '{job="failing"}', value: 1}]
