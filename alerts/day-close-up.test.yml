# Made by `make generate` from tests/alerts/day.py. Do not edit.
# The series are what the sidecar's own code reports, with default settings, for an engine with one
# slot that takes 7.5 s for each question.
rule_files:
- availability.rules.yml
- budget.rules.yml
- incidents.rules.yml
group_eval_order:
- llm-sidecar-availability
- llm-sidecar-budget
- llm-sidecar-budget-days
- llm-sidecar-incidents
evaluation_interval: 30s
tests:
- name: 120 in ten minutes are one page, within 75 s of the breach at 1220 s
  interval: 30s
  promql_expr_test:
  - eval_time: 1200s
    expr: count(count_over_time((ALERTS{severity="critical", alertstate="firing"})[1200s:30s]))
    exp_samples: []
  - eval_time: 1290s
    expr: count(ALERTS{alertname="LLMIncident", alertstate="firing"})
    exp_samples:
    - labels: '{}'
      value: 1
  - eval_time: 2400s
    expr: count(ALERTS{alertname="LLMIncident", alertstate="firing"})
    exp_samples: []
  - eval_time: 4500s
    expr: sum(changes(ALERTS_FOR_STATE{alertname="LLMIncident"}[4500s]))
    exp_samples:
    - labels: '{}'
      value: 0
  - eval_time: 4500s
    expr: count(count_over_time((ALERTS{severity="critical", alertstate="firing"} unless on (job) ALERTS{alertname="LLMIncident",
      alertstate="firing"} unless on (job, window) ALERTS{alertname="LLMRecentlyPaged", alertstate="firing"})[4500s:30s]))
    exp_samples: []
  - eval_time: 4500s
    expr: count(ALERTS{severity="critical", alertstate="firing"})
    exp_samples: []
  input_series:
  - series: llm_sidecar_build_info{job="llm", instance="a"}
    values: 1x150
  - series: llm_sidecar_engine_restarts_total{job="llm", instance="a", upstream="engine"}
    values: '0x150'
  - series: llm_sidecar_engine_waiting_requests{job="llm", instance="a", upstream="engine"}
    values: 0x40 2 4 6 8 10 12 14 16 18 20 22 24 26 28 30 32 34 36 38 39 35 31 27 23 20 16 12 8 4 0x80
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="demand"}
    values: 0x41 1x31 0x76
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="engine_down"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="engine_errors"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="engine_slower"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="engine_stalled"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="held_by_operator"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="longer_requests"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="model_loading"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="retry_storm"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="sidecar_overloaded"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="team_flood"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="unknown"}
    values: '0x150'
  - series: llm_sidecar_oldest_wait_seconds{job="llm", instance="a", class="interactive"}
    values: 0x40 10 20 30 40 50 60 70 80 90 100 110 120 130 140 150 160 170 180 190 199.25 209.25 219.25
      229.25 239.25 249.25 259.25 269.25 279.25 289.25 158.625 0x79
  - series: llm_sidecar_ordinary_load{job="llm", instance="a"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="abandoned"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="cancelled"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="client_error"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="completed"}
    values: 0x3 1x5 2x5 3x5 4x5 5x5 6x4 7x1 11 15 19 23 27 31 35 39 43 47 51 55 59 63 67 71 75 79 83 87
      91 95 99 103 107 111 115 119 123 127 129x5 130x5 131x5 132x5 133x5 134x5 135x5 136x5 137x5 138x5
      139x5 140x5 141x5 142x1
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="interrupted"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="operator_cancelled"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="rejected"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="timeout"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="unusable"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="upstream_error"}
    values: '0x150'
  - series: llm_sidecar_output_events_total{job="llm", instance="a", upstream="engine"}
    values: 0x2 1 2x4 3 4x4 5 6x4 7 8x4 9 10x4 11 12x4 14x1 22 30 38 46 54 62 70 78 86 94 102 110 118
      126 134 142 150 158 166 174 182 190 198 206 214 222 230 238 246 254 258x5 260x5 262x5 264x5 266x5
      268x5 270x5 272x5 274x5 276x5 278x5 280x5 282x5 284x1
  - series: llm_sidecar_overdue_requests{job="llm", instance="a", class="interactive", objective="completion"}
    values: '0x150'
  - series: llm_sidecar_overdue_requests{job="llm", instance="a", class="interactive", objective="deadline"}
    values: '0x150'
  - series: llm_sidecar_overdue_requests{job="llm", instance="a", class="interactive", objective="first_token"}
    values: 0x41 2 4 6 8 10 12 14 16 18 20 22 24 26 28 30 32 34 36 38 36 32 28 24 20 17 13 9 5 1 0x79
  - series: llm_sidecar_overdue_requests{job="llm", instance="a", class="interactive", objective="silence"}
    values: '0x150'
  - series: llm_sidecar_overdue_requests{job="llm", instance="a", class="interactive", objective="wait"}
    values: 0x40 1 3 5 7 9 11 13 15 17 19 21 23 25 27 29 31 33 35 37 39 36 32 28 24 21 17 13 9 5 1 0x79
  - series: llm_sidecar_slo_goal_ratio{job="llm", instance="a", class="interactive"}
    values: 0.99x150
  - series: llm_sidecar_slo_target_seconds{job="llm", instance="a", class="interactive", objective="completion"}
    values: 600x150
  - series: llm_sidecar_slo_target_seconds{job="llm", instance="a", class="interactive", objective="first_token"}
    values: 10x150
  - series: llm_sidecar_slo_target_seconds{job="llm", instance="a", class="interactive", objective="silence"}
    values: 30x150
  - series: llm_sidecar_slo_target_seconds{job="llm", instance="a", class="interactive", objective="wait"}
    values: 5x150
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="completion",
      verdict="met"}
    values: 0x3 1x5 2x5 3x5 4x5 5x5 6x4 7x1 11 15 19 23 27 31 35 39 43 47 51 55 59 63 67 71 75 79 83 87
      91 95 99 103 107 111 115 119 123 127 129x5 130x5 131x5 132x5 133x5 134x5 135x5 136x5 137x5 138x5
      139x5 140x5 141x5 142x1
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="completion",
      verdict="missed"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="deadline",
      verdict="met"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="deadline",
      verdict="missed"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="first_token",
      verdict="met"}
    values: 0x2 1x5 2x5 3x5 4x5 5x5 6x5 7x1 11x29 12x5 13x5 14x5 15x5 16x5 17x5 18x5 19x5 20x5 21x5 22x5
      23x5 24x5 25x1
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="first_token",
      verdict="missed"}
    values: 0x41 6 12 18 24 30 36 42 48 54 60 66 72 78 84 90 96 102 108 114 116x4 117x84
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="on_time",
      verdict="met"}
    values: 0x3 1x5 2x5 3x5 4x5 5x5 6x4 7x1 10x29 11x5 12x5 13x5 14x5 15x5 16x5 17x5 18x5 19x5 20x5 21x5
      22x5 23x5 24x1
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="on_time",
      verdict="missed"}
    values: 0x40 2 8 14 20 26 32 38 44 50 56 62 68 74 80 86 92 98 104 110 116 117x3 118x85
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="on_time",
      verdict="unmeasured"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="silence",
      verdict="met"}
    values: 0x3 1x5 2x5 3x5 4x5 5x5 6x4 7x1 11 15 19 23 27 31 35 39 43 47 51 55 59 63 67 71 75 79 83 87
      91 95 99 103 107 111 115 119 123 127 129x5 130x5 131x5 132x5 133x5 134x5 135x5 136x5 137x5 138x5
      139x5 140x5 141x5 142x1
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="silence",
      verdict="missed"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="wait",
      verdict="met"}
    values: 0x2 1x5 2x5 3x5 4x5 5x5 6x5 7x1 10x29 11x5 12x5 13x5 14x5 15x5 16x5 17x5 18x5 19x5 20x5 21x5
      22x5 23x5 24x1
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="wait",
      verdict="missed"}
    values: 0x40 2 8 14 20 26 32 38 44 50 56 62 68 74 80 86 92 98 104 110 116 117x3 118x85
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="wait",
      verdict="unmeasured"}
    values: '0x150'
  - series: llm_sidecar_upstream_in_flight_requests{job="llm", instance="a", upstream="engine"}
    values: 0x2 1 0x4 1 0x4 1 0x4 1 0x4 1 0x4 1 0x5 1 3 5 7 9 11 13 15 17 19 21 23 25 27 29 31 33 35 37
      39 40 36 32 28 24 21 17 13 9 5 1 0x79
  - series: llm_sidecar_upstream_up{job="llm", instance="a", upstream="engine"}
    values: 1x150
- name: the same, when nothing streams
  interval: 30s
  promql_expr_test:
  - eval_time: 1200s
    expr: count(count_over_time((ALERTS{severity="critical", alertstate="firing"})[1200s:30s]))
    exp_samples: []
  - eval_time: 1290s
    expr: count(ALERTS{alertname="LLMIncident", alertstate="firing"})
    exp_samples:
    - labels: '{}'
      value: 1
  - eval_time: 2400s
    expr: count(ALERTS{alertname="LLMIncident", alertstate="firing"})
    exp_samples: []
  - eval_time: 4500s
    expr: sum(changes(ALERTS_FOR_STATE{alertname="LLMIncident"}[4500s]))
    exp_samples:
    - labels: '{}'
      value: 0
  - eval_time: 4500s
    expr: count(count_over_time((ALERTS{severity="critical", alertstate="firing"} unless on (job) ALERTS{alertname="LLMIncident",
      alertstate="firing"} unless on (job, window) ALERTS{alertname="LLMRecentlyPaged", alertstate="firing"})[4500s:30s]))
    exp_samples: []
  - eval_time: 4500s
    expr: count(ALERTS{severity="critical", alertstate="firing"})
    exp_samples: []
  input_series:
  - series: llm_sidecar_build_info{job="llm", instance="a"}
    values: 1x150
  - series: llm_sidecar_engine_restarts_total{job="llm", instance="a", upstream="engine"}
    values: '0x150'
  - series: llm_sidecar_engine_waiting_requests{job="llm", instance="a", upstream="engine"}
    values: 0x40 2 4 6 8 10 12 14 16 18 20 22 24 26 28 30 32 34 36 38 39 35 31 27 23 20 16 12 8 4 0x80
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="demand"}
    values: 0x41 1x31 0x76
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="engine_down"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="engine_errors"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="engine_slower"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="engine_stalled"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="held_by_operator"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="longer_requests"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="model_loading"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="retry_storm"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="sidecar_overloaded"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="team_flood"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="unknown"}
    values: '0x150'
  - series: llm_sidecar_oldest_wait_seconds{job="llm", instance="a", class="interactive"}
    values: 0x40 5 15 25 35 45 55 65 75 85 95 105 115 125 135 145 155 165 175 185 195 205 215 225 235
      245 255 265 275 285 0x80
  - series: llm_sidecar_ordinary_load{job="llm", instance="a"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="abandoned"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="cancelled"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="client_error"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="completed"}
    values: 0x3 1x5 2x5 3x5 4x5 5x5 6x4 7x1 11 15 19 23 27 31 35 39 43 47 51 55 59 63 67 71 75 79 83 87
      91 95 99 103 107 111 115 119 123 127 129x5 130x5 131x5 132x5 133x5 134x5 135x5 136x5 137x5 138x5
      139x5 140x5 141x5 142x1
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="interrupted"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="operator_cancelled"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="rejected"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="timeout"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="unusable"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="upstream_error"}
    values: '0x150'
  - series: llm_sidecar_output_events_total{job="llm", instance="a", upstream="engine"}
    values: 0x3 1x5 2x5 3x5 4x5 5x5 6x4 7x1 11 15 19 23 27 31 35 39 43 47 51 55 59 63 67 71 75 79 83 87
      91 95 99 103 107 111 115 119 123 127 129x5 130x5 131x5 132x5 133x5 134x5 135x5 136x5 137x5 138x5
      139x5 140x5 141x5 142x1
  - series: llm_sidecar_overdue_requests{job="llm", instance="a", class="interactive", objective="completion"}
    values: '0x150'
  - series: llm_sidecar_overdue_requests{job="llm", instance="a", class="interactive", objective="deadline"}
    values: '0x150'
  - series: llm_sidecar_overdue_requests{job="llm", instance="a", class="interactive", objective="first_token"}
    values: '0x150'
  - series: llm_sidecar_overdue_requests{job="llm", instance="a", class="interactive", objective="silence"}
    values: '0x150'
  - series: llm_sidecar_overdue_requests{job="llm", instance="a", class="interactive", objective="wait"}
    values: 0x41 2 4 6 8 10 12 14 16 18 20 22 24 26 28 30 32 34 36 38 35 31 27 23 20 16 12 8 4 0x80
  - series: llm_sidecar_slo_goal_ratio{job="llm", instance="a", class="interactive"}
    values: 0.99x150
  - series: llm_sidecar_slo_target_seconds{job="llm", instance="a", class="interactive", objective="completion"}
    values: 600x150
  - series: llm_sidecar_slo_target_seconds{job="llm", instance="a", class="interactive", objective="first_token"}
    values: 10x150
  - series: llm_sidecar_slo_target_seconds{job="llm", instance="a", class="interactive", objective="silence"}
    values: 30x150
  - series: llm_sidecar_slo_target_seconds{job="llm", instance="a", class="interactive", objective="wait"}
    values: 5x150
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="completion",
      verdict="met"}
    values: 0x3 1x5 2x5 3x5 4x5 5x5 6x4 7x1 11 15 19 23 27 31 35 39 43 47 51 55 59 63 67 71 75 79 83 87
      91 95 99 103 107 111 115 119 123 127 129x5 130x5 131x5 132x5 133x5 134x5 135x5 136x5 137x5 138x5
      139x5 140x5 141x5 142x1
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="completion",
      verdict="missed"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="deadline",
      verdict="met"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="deadline",
      verdict="missed"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="first_token",
      verdict="met"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="first_token",
      verdict="missed"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="on_time",
      verdict="met"}
    values: 0x3 1x5 2x5 3x5 4x5 5x5 6x4 7x1 10x29 11x5 12x5 13x5 14x5 15x5 16x5 17x5 18x5 19x5 20x5 21x5
      22x5 23x5 24x1
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="on_time",
      verdict="missed"}
    values: 0x40 2 8 14 20 26 32 38 44 50 56 62 68 74 80 86 92 98 104 110 116 117x3 118x85
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="on_time",
      verdict="unmeasured"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="silence",
      verdict="met"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="silence",
      verdict="missed"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="wait",
      verdict="met"}
    values: 0x3 1x5 2x5 3x5 4x5 5x5 6x4 7x1 10x29 11x5 12x5 13x5 14x5 15x5 16x5 17x5 18x5 19x5 20x5 21x5
      22x5 23x5 24x1
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="wait",
      verdict="missed"}
    values: 0x40 2 8 14 20 26 32 38 44 50 56 62 68 74 80 86 92 98 104 110 116 117x3 118x85
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="wait",
      verdict="unmeasured"}
    values: '0x150'
  - series: llm_sidecar_upstream_in_flight_requests{job="llm", instance="a", upstream="engine"}
    values: 0x2 1 0x4 1 0x4 1 0x4 1 0x4 1 0x4 1 0x5 1 3 5 7 9 11 13 15 17 19 21 23 25 27 29 31 33 35 37
      39 40 36 32 28 24 21 17 13 9 5 1 0x79
  - series: llm_sidecar_upstream_up{job="llm", instance="a", upstream="engine"}
    values: 1x150
- name: one every 144 s raises nothing
  interval: 30s
  promql_expr_test:
  - eval_time: 4500s
    expr: count(count_over_time((ALERTS)[4500s:30s]))
    exp_samples: []
  input_series:
  - series: llm_sidecar_build_info{job="llm", instance="a"}
    values: 1x150
  - series: llm_sidecar_engine_restarts_total{job="llm", instance="a", upstream="engine"}
    values: '0x150'
  - series: llm_sidecar_engine_waiting_requests{job="llm", instance="a", upstream="engine"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="demand"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="engine_down"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="engine_errors"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="engine_slower"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="engine_stalled"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="held_by_operator"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="longer_requests"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="model_loading"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="retry_storm"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="sidecar_overloaded"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="team_flood"}
    values: '0x150'
  - series: llm_sidecar_incident_open{job="llm", instance="a", cause="unknown"}
    values: '0x150'
  - series: llm_sidecar_oldest_wait_seconds{job="llm", instance="a", class="interactive"}
    values: '0x150'
  - series: llm_sidecar_ordinary_load{job="llm", instance="a"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="abandoned"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="cancelled"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="client_error"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="completed"}
    values: 0x2 1x4 2x4 3x4 4x3 5x4 6x4 7x4 8x4 9x3 10x4 11x4 12x4 13x4 14x3 15x4 16x4 17x4 18x4 19x3
      20x4 21x4 22x4 23x4 24x3 25x4 26x4 27x4 28x4 29x3 30x4 31x3
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="interrupted"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="operator_cancelled"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="rejected"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="timeout"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="unusable"}
    values: '0x150'
  - series: llm_sidecar_outcomes_total{job="llm", instance="a", class="interactive", outcome="upstream_error"}
    values: '0x150'
  - series: llm_sidecar_output_events_total{job="llm", instance="a", upstream="engine"}
    values: 0x2 2x4 4x4 6x3 7 8x3 10x4 12x4 14x4 16x3 17 18x3 20x4 22x4 24x4 26x3 27 28x3 30x4 32x4 34x4
      36x3 37 38x3 40x4 42x4 44x4 46x3 47 48x3 50x4 52x4 54x4 56x3 57 58x3 60x4 62x3
  - series: llm_sidecar_overdue_requests{job="llm", instance="a", class="interactive", objective="completion"}
    values: '0x150'
  - series: llm_sidecar_overdue_requests{job="llm", instance="a", class="interactive", objective="deadline"}
    values: '0x150'
  - series: llm_sidecar_overdue_requests{job="llm", instance="a", class="interactive", objective="first_token"}
    values: '0x150'
  - series: llm_sidecar_overdue_requests{job="llm", instance="a", class="interactive", objective="silence"}
    values: '0x150'
  - series: llm_sidecar_overdue_requests{job="llm", instance="a", class="interactive", objective="wait"}
    values: '0x150'
  - series: llm_sidecar_slo_goal_ratio{job="llm", instance="a", class="interactive"}
    values: 0.99x150
  - series: llm_sidecar_slo_target_seconds{job="llm", instance="a", class="interactive", objective="completion"}
    values: 600x150
  - series: llm_sidecar_slo_target_seconds{job="llm", instance="a", class="interactive", objective="first_token"}
    values: 10x150
  - series: llm_sidecar_slo_target_seconds{job="llm", instance="a", class="interactive", objective="silence"}
    values: 30x150
  - series: llm_sidecar_slo_target_seconds{job="llm", instance="a", class="interactive", objective="wait"}
    values: 5x150
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="completion",
      verdict="met"}
    values: 0x2 1x4 2x4 3x4 4x3 5x4 6x4 7x4 8x4 9x3 10x4 11x4 12x4 13x4 14x3 15x4 16x4 17x4 18x4 19x3
      20x4 21x4 22x4 23x4 24x3 25x4 26x4 27x4 28x4 29x3 30x4 31x3
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="completion",
      verdict="missed"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="deadline",
      verdict="met"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="deadline",
      verdict="missed"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="first_token",
      verdict="met"}
    values: 0x2 1x4 2x4 3x3 4x4 5x4 6x4 7x4 8x3 9x4 10x4 11x4 12x4 13x3 14x4 15x4 16x4 17x4 18x3 19x4
      20x4 21x4 22x4 23x3 24x4 25x4 26x4 27x4 28x3 29x4 30x4 31x3
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="first_token",
      verdict="missed"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="on_time",
      verdict="met"}
    values: 0x2 1x4 2x4 3x4 4x3 5x4 6x4 7x4 8x4 9x3 10x4 11x4 12x4 13x4 14x3 15x4 16x4 17x4 18x4 19x3
      20x4 21x4 22x4 23x4 24x3 25x4 26x4 27x4 28x4 29x3 30x4 31x3
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="on_time",
      verdict="missed"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="on_time",
      verdict="unmeasured"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="silence",
      verdict="met"}
    values: 0x2 1x4 2x4 3x4 4x3 5x4 6x4 7x4 8x4 9x3 10x4 11x4 12x4 13x4 14x3 15x4 16x4 17x4 18x4 19x3
      20x4 21x4 22x4 23x4 24x3 25x4 26x4 27x4 28x4 29x3 30x4 31x3
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="silence",
      verdict="missed"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="wait",
      verdict="met"}
    values: 0x2 1x4 2x4 3x3 4x4 5x4 6x4 7x4 8x3 9x4 10x4 11x4 12x4 13x3 14x4 15x4 16x4 17x4 18x3 19x4
      20x4 21x4 22x4 23x3 24x4 25x4 26x4 27x4 28x3 29x4 30x4 31x3
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="wait",
      verdict="missed"}
    values: '0x150'
  - series: llm_sidecar_slo_verdicts_total{job="llm", instance="a", class="interactive", objective="wait",
      verdict="unmeasured"}
    values: '0x150'
  - series: llm_sidecar_upstream_in_flight_requests{job="llm", instance="a", upstream="engine"}
    values: 0x11 1 0x3 1 0x17 1 0x3 1 0x17 1 0x3 1 0x17 1 0x3 1 0x17 1 0x3 1 0x17 1 0x3 1 0x12
  - series: llm_sidecar_upstream_up{job="llm", instance="a", upstream="engine"}
    values: 1x150
