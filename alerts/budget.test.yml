rule_files: [budget.rules.yml]
group_eval_order: [llm-sidecar-budget, llm-sidecar-budget-days]
evaluation_interval: 1m

tests:
  - name: after a good hour everything misses, and the page comes at 14.4% of the hour
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_slo_goal_ratio{job="llm", class="chat"}', values: 0.99x80}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="chat", objective="wait", verdict="met"}', values: 1e4+10x60 10600x8 10610+10x10}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="chat", objective="wait", verdict="missed"}', values: 1e4x60 10010+10x9 10100x9}
      # Neither of these takes part.
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="chat", objective="wait", verdict="unmeasured"}', values: 0+100x80}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="chat", objective="deadline", verdict="missed"}', values: 0+100x80}
    alert_rule_test:
      - {eval_time: 69m, alertname: LLMBudgetBurningFast}
      - {eval_time: 75m, alertname: LLMBudgetBurningFast}
      - {eval_time: 69m, alertname: LLMRecentlyPaged}
      - eval_time: 70m
        alertname: LLMRecentlyPaged
        exp_alerts:
          - exp_labels: {severity: info, job: llm, window: 6h}
            exp_annotations:
              summary: llm had a page in the last 35 minutes
              runbook: docs/reference/alerts.md#llmrecentlypaged
    promql_expr_test:
      - eval_time: 70m
        expr: ALERTS{alertname="LLMBudgetBurningFast", alertstate="firing"}
        exp_samples:
          - labels: ALERTS{alertname="LLMBudgetBurningFast", alertstate="firing", severity="critical", window="1h", job="llm", class="chat", objective="wait"}
            value: 1

  - name: the fast limit is 14.4% for a goal of 99%, and 55% for one of 90%
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_slo_goal_ratio{job="llm", class="strict"}', values: 0.99x7}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="strict", objective="wait", verdict="met"}', values: 0+85x7}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="strict", objective="wait", verdict="missed"}', values: 0+15x7}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="strict", objective="tpot", verdict="met"}', values: 0+86x7}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="strict", objective="tpot", verdict="missed"}', values: 0+14x7}
      - {series: 'llm_sidecar_slo_goal_ratio{job="llm", class="loose"}', values: 0.9x7}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="loose", objective="wait", verdict="met"}', values: 0+44x7}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="loose", objective="wait", verdict="missed"}', values: 0+56x7}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="loose", objective="tpot", verdict="met"}', values: 0+46x7}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="loose", objective="tpot", verdict="missed"}', values: 0+54x7}
    alert_rule_test:
      - {eval_time: 6m, alertname: LLMBudgetBurningFast}
      - eval_time: 7m
        alertname: LLMBudgetBurningFast
        exp_alerts:
          - exp_labels: {severity: critical, window: 1h, job: llm, class: strict, objective: wait}
            exp_annotations:
              summary: 15% of strict requests to llm missed wait in the last hour; the goal allows 1%
              runbook: docs/reference/alerts.md#llmbudgetburningfast
          - exp_labels: {severity: critical, window: 1h, job: llm, class: loose, objective: wait}
            exp_annotations:
              summary: 56% of loose requests to llm missed wait in the last hour; the goal allows 10%
              runbook: docs/reference/alerts.md#llmbudgetburningfast

  - name: the slow limit is 6% for a goal of 99%, and 62.5% for one of 50%
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_slo_goal_ratio{job="llm", class="strict"}', values: 0.99x11}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="strict", objective="wait", verdict="met"}', values: 0+939x11}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="strict", objective="wait", verdict="missed"}', values: 0+61x11}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="strict", objective="tpot", verdict="met"}', values: 0+941x11}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="strict", objective="tpot", verdict="missed"}', values: 0+59x11}
      - {series: 'llm_sidecar_slo_goal_ratio{job="llm", class="loose"}', values: 0.5x11}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="loose", objective="wait", verdict="met"}', values: 0+37x11}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="loose", objective="wait", verdict="missed"}', values: 0+63x11}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="loose", objective="tpot", verdict="met"}', values: 0+38x11}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="loose", objective="tpot", verdict="missed"}', values: 0+62x11}
    alert_rule_test:
      - {eval_time: 10m, alertname: LLMBudgetBurningSteadily}
      - eval_time: 11m
        alertname: LLMBudgetBurningSteadily
        exp_alerts:
          - exp_labels: {severity: critical, window: 6h, job: llm, class: strict, objective: wait}
            exp_annotations:
              summary: 6.1% of strict requests to llm missed wait in the last 6 hours; the goal allows 1%
              runbook: docs/reference/alerts.md#llmbudgetburningsteadily
          - exp_labels: {severity: critical, window: 6h, job: llm, class: loose, objective: wait}
            exp_annotations:
              summary: 63% of loose requests to llm missed wait in the last 6 hours; the goal allows 50%
              runbook: docs/reference/alerts.md#llmbudgetburningsteadily

  - name: from a fresh start, one request every four minutes fails, and the tenth pages
    interval: 4m
    input_series:
      - {series: 'llm_sidecar_slo_goal_ratio{job="llm", class="chat"}', values: 0.99x45}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="chat", objective="on_time", verdict="met"}', values: 0x45}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="chat", objective="on_time", verdict="missed"}', values: 0+1x45}
    alert_rule_test:
      - {eval_time: 42m, alertname: LLMBudgetBurningSteadily}
      - eval_time: 44m
        alertname: LLMBudgetBurningSteadily
        exp_alerts: &low_traffic
          - exp_labels: {severity: critical, window: 6h, job: llm, class: chat, objective: on_time}
            exp_annotations:
              summary: 100% of chat requests to llm missed on_time in the last 6 hours; the goal allows 1%
              runbook: docs/reference/alerts.md#llmbudgetburningsteadily
      - {eval_time: 3h, alertname: LLMBudgetBurningSteadily, exp_alerts: *low_traffic}

  - name: a budget that is being overspent is a ticket
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_slo_goal_ratio{job="llm", class="chat"}', values: 0.99x61}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="chat", objective="wait", verdict="met"}', values: 0+989x61}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="chat", objective="wait", verdict="missed"}', values: 0+11x61}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="chat", objective="tpot", verdict="met"}', values: 0+991x61}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="chat", objective="tpot", verdict="missed"}', values: 0+9x61}
    alert_rule_test:
      - {eval_time: 60m, alertname: LLMBudgetOverspent}
      - eval_time: 61m
        alertname: LLMBudgetOverspent
        exp_alerts:
          - exp_labels: {severity: warning, window: 3d, job: llm, class: chat, objective: wait}
            exp_annotations:
              summary: 1.1% of chat requests to llm missed wait in the last 3 days; the goal allows 1%
              runbook: docs/reference/alerts.md#llmbudgetoverspent

  - name: one miss on a quiet day raises nothing, and one brief event or a model load pages nobody
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_slo_goal_ratio{job="one-miss", class="chat"}', values: 0.99x90}
      - {series: 'llm_sidecar_slo_verdicts_total{job="one-miss", class="chat", objective="on_time", verdict="missed"}', values: 0x9 1x80}
      - {series: 'llm_sidecar_slo_goal_ratio{job="brief", class="chat"}', values: 0.99x90}
      - {series: 'llm_sidecar_slo_verdicts_total{job="brief", class="chat", objective="on_time", verdict="missed"}', values: 0x9 15 30x79}
      - {series: 'llm_sidecar_slo_goal_ratio{job="loading", instance="a", class="chat"}', values: 0.99x90}
      - {series: 'llm_sidecar_ordinary_load{job="loading", instance="a"}', values: 1x10 0x79}
      - {series: 'llm_sidecar_slo_verdicts_total{job="loading", instance="a", class="chat", objective="on_time", verdict="missed"}', values: 0+10x11 110x78}
    promql_expr_test:
      - {eval_time: 90m, expr: 'max_over_time(ALERTS{job="one-miss"}[90m])'}
      - {eval_time: 90m, expr: 'max_over_time(ALERTS{severity="critical"}[90m])'}

  - name: a model that is loaded every 6 minutes burns no page, but excuses no other sidecar
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_slo_goal_ratio{job="loads", class="chat"}', values: 0.99x31}
      - {series: 'llm_sidecar_ordinary_load{job="loads", instance="a"}', values: &loads 0x1 1x1 0x3 1x1 0x3 1x1 0x3 1x1 0x3 1x1 0x3}
      - {series: 'llm_sidecar_slo_verdicts_total{job="loads", instance="a", class="chat", objective="on_time", verdict="missed"}', values: &misses 0x1 5x5 10x5 15x5 20x5 25x5}
      - {series: 'llm_sidecar_slo_goal_ratio{job="fleet", class="chat"}', values: 0.99x31}
      - {series: 'llm_sidecar_ordinary_load{job="fleet", instance="b"}', values: *loads}
      - {series: 'llm_sidecar_ordinary_load{job="fleet", instance="c"}', values: 0x31}
      - {series: 'llm_sidecar_slo_verdicts_total{job="fleet", instance="c", class="chat", objective="on_time", verdict="missed"}', values: *misses}
    promql_expr_test:
      - eval_time: 31m
        expr: group by (job) (max_over_time(ALERTS{severity="critical"}[31m]))
        exp_samples: [{labels: '{job="fleet"}', value: 1}]

  - name: 500 good, two idle hours and 10 bad make 10 in 510, and an idle window has no share
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="chat", objective="wait", verdict="met"}', values: 0 500x122}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="chat", objective="wait", verdict="missed"}', values: 0x121 10 10}
    promql_expr_test:
      - {eval_time: 2h, expr: 'llm_sidecar:missed:ratio1h'}
      - eval_time: 123m
        expr: round(510 * llm_sidecar:missed:ratio6h, 0.5)
        exp_samples: [{labels: '{job="llm", class="chat", objective="wait"}', value: 10}]

  - name: a page is remembered for as long as each short window
    interval: 1m
    input_series:
      - {series: 'ALERTS{alertname="LLMIncident", alertstate="firing", severity="critical", job="llm"}', values: _ 1 stale}
      - {series: 'ALERTS{alertname="LLMSidecarDown", alertstate="pending", severity="critical", job="pending"}', values: 1x40}
      - {series: 'ALERTS{alertname="DiskFull", alertstate="firing", severity="critical", job="other"}', values: 1x40}
    alert_rule_test:
      - {eval_time: 0m, alertname: LLMRecentlyPaged}
      - eval_time: 1m
        alertname: LLMRecentlyPaged
        exp_alerts: &both
          - exp_labels: {severity: info, job: llm, window: 1h}
            exp_annotations:
              summary: llm had a page in the last 7 minutes
              runbook: docs/reference/alerts.md#llmrecentlypaged
          - &longer
            exp_labels: {severity: info, job: llm, window: 6h}
            exp_annotations:
              summary: llm had a page in the last 35 minutes
              runbook: docs/reference/alerts.md#llmrecentlypaged
      - {eval_time: 7m, alertname: LLMRecentlyPaged, exp_alerts: *both}
      - {eval_time: 9m, alertname: LLMRecentlyPaged, exp_alerts: [*longer]}
      - {eval_time: 35m, alertname: LLMRecentlyPaged, exp_alerts: [*longer]}
      - {eval_time: 37m, alertname: LLMRecentlyPaged}

  - name: unmeasured requests raise nothing, and neither hide misses nor count as met
    interval: 1m
    input_series:
      - {series: 'llm_sidecar_slo_goal_ratio{job="llm", class="blind"}', values: 0.99x70}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="blind", objective="on_time", verdict="met"}', values: 0x70}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="blind", objective="on_time", verdict="missed"}', values: 0x70}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="blind", objective="on_time", verdict="unmeasured"}', values: 0+1000x70}
      - {series: 'llm_sidecar_slo_goal_ratio{job="llm", class="good"}', values: 0.99x70}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="good", objective="on_time", verdict="met"}', values: 0+100x70}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="good", objective="on_time", verdict="missed"}', values: 0x70}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="good", objective="on_time", verdict="unmeasured"}', values: 0+1000x70}
      - {series: 'llm_sidecar_slo_goal_ratio{job="llm", class="late"}', values: 0.99x70}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="late", objective="on_time", verdict="met"}', values: 0+80x70}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="late", objective="on_time", verdict="missed"}', values: 0+20x70}
      - {series: 'llm_sidecar_slo_verdicts_total{job="llm", class="late", objective="on_time", verdict="unmeasured"}', values: 0+1000x70}
    promql_expr_test:
      - eval_time: 70m
        expr: round(100 * llm_sidecar:missed:ratio1h)
        exp_samples:
          - {labels: '{job="llm", class="good", objective="on_time"}', value: 0}
          - {labels: '{job="llm", class="late", objective="on_time"}', value: 20}
      - eval_time: 70m
        expr: count by (class) (count_over_time(ALERTS{alertname=~"LLMBudget.+", alertstate="firing"}[70m]))
        exp_samples:
          - {labels: '{class="late"}', value: 3}
