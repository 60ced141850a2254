# The error budget of each class and objective. Shares come from counts, so a quiet spell has no
# weight, and a window with no verdicts has no share. Anyone can send a deadline, so it never alerts.
# An unmeasured request is in neither part of a share: it is no miss, and must not hide the misses.
groups:
  - name: llm-sidecar-budget
    interval: 30s
    rules:
      - record: llm_sidecar:budget
        expr: 1 - min by (job, namespace, class) (llm_sidecar_slo_goal_ratio)

      # 14.4 budgets is more than every request once the goal is under 93.1%. So the limits stop at
      # a half and a quarter of the way from the budget to every request.
      - record: llm_sidecar:burn_limit:fast
        expr: (14.4 * llm_sidecar:budget < 0.5 + 0.5 * llm_sidecar:budget) or 0.5 + 0.5 * llm_sidecar:budget
      - record: llm_sidecar:burn_limit:slow
        expr: (6 * llm_sidecar:budget < 0.25 + 0.75 * llm_sidecar:budget) or 0.25 + 0.75 * llm_sidecar:budget

      - record: llm_sidecar:verdicts:increase5m
        expr: |
          sum by (job, namespace, class, objective, verdict) (
            increase(llm_sidecar_slo_verdicts_total{objective!="deadline", verdict!="unmeasured"}[5m])
          )
      - record: llm_sidecar:missed:ratio5m
        expr: |
          sum without (verdict) (llm_sidecar:verdicts:increase5m{verdict="missed"})
          / (sum without (verdict) (llm_sidecar:verdicts:increase5m) > 0)
      - record: llm_sidecar:verdicts:increase30m
        expr: |
          sum by (job, namespace, class, objective, verdict) (
            increase(llm_sidecar_slo_verdicts_total{objective!="deadline", verdict!="unmeasured"}[30m])
          )
      - record: llm_sidecar:missed:ratio30m
        expr: |
          sum without (verdict) (llm_sidecar:verdicts:increase30m{verdict="missed"})
          / (sum without (verdict) (llm_sidecar:verdicts:increase30m) > 0)
      - record: llm_sidecar:verdicts:increase1h
        expr: |
          sum by (job, namespace, class, objective, verdict) (
            increase(llm_sidecar_slo_verdicts_total{objective!="deadline", verdict!="unmeasured"}[1h])
          )
      - record: llm_sidecar:missed:ratio1h
        expr: |
          sum without (verdict) (llm_sidecar:verdicts:increase1h{verdict="missed"})
          / (sum without (verdict) (llm_sidecar:verdicts:increase1h) > 0)
      - record: llm_sidecar:verdicts:increase6h
        expr: |
          sum by (job, namespace, class, objective, verdict) (
            increase(llm_sidecar_slo_verdicts_total{objective!="deadline", verdict!="unmeasured"}[6h])
          )
      - record: llm_sidecar:missed:ratio6h
        expr: |
          sum without (verdict) (llm_sidecar:verdicts:increase6h{verdict="missed"})
          / (sum without (verdict) (llm_sidecar:verdicts:increase6h) > 0)

      # Present if anything missed in the last two minutes. A page needs three such periods, so that
      # one brief event on a quiet day is not enough. Nor are the misses of an ordinary model load.
      - record: llm_sidecar:missing
        expr: |
          group by (job, namespace, class, objective) (
              llm_sidecar_slo_verdicts_total{objective!="deadline", verdict="missed"}
            > llm_sidecar_slo_verdicts_total{objective!="deadline", verdict="missed"} offset 2m
            unless on (job, namespace, instance) max_over_time(llm_sidecar_ordinary_load[2m]) == 1
          )

      - alert: LLMBudgetBurningFast
        expr: |
          llm_sidecar:missed:ratio1h > on (job, namespace, class) group_left () llm_sidecar:burn_limit:fast
          and llm_sidecar:missed:ratio5m > on (job, namespace, class) group_left () llm_sidecar:burn_limit:fast
          and ignoring (verdict) round(llm_sidecar:verdicts:increase1h{verdict="missed"}) >= 10
          and ignoring (verdict) round(llm_sidecar:verdicts:increase5m{verdict="missed"}) >= 5
          and count_over_time(llm_sidecar:missing[10m:2m]) >= 3
        for: 1m
        labels:
          severity: critical
          window: 1h
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of {{ $labels.class }} requests to {{ $labels.job }}
            missed {{ $labels.objective }} in the last hour
            {{- range printf "llm_sidecar:budget{job=%q, namespace=%q, class=%q}" $labels.job $labels.namespace $labels.class | query }};
            the goal allows {{ .Value | humanizePercentage }}{{ end }}
          runbook: docs/reference/alerts.md#llmbudgetburningfast

      - alert: LLMBudgetBurningSteadily
        expr: |
          llm_sidecar:missed:ratio6h > on (job, namespace, class) group_left () llm_sidecar:burn_limit:slow
          and llm_sidecar:missed:ratio30m > on (job, namespace, class) group_left () llm_sidecar:burn_limit:slow
          and ignoring (verdict) round(llm_sidecar:verdicts:increase6h{verdict="missed"}) >= 10
          and count_over_time(llm_sidecar:missing[1h:2m]) >= 3
        for: 5m
        labels:
          severity: critical
          window: 6h
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of {{ $labels.class }} requests to {{ $labels.job }}
            missed {{ $labels.objective }} in the last 6 hours
            {{- range printf "llm_sidecar:budget{job=%q, namespace=%q, class=%q}" $labels.job $labels.namespace $labels.class | query }};
            the goal allows {{ .Value | humanizePercentage }}{{ end }}
          runbook: docs/reference/alerts.md#llmbudgetburningsteadily

      # An incident stays in a short window after it is over. These last as long as it does, so that
      # Alertmanager can keep the burn alerts from paging again for it.
      - alert: LLMRecentlyPaged
        expr: |
          group by (job, namespace) (
            max_over_time(ALERTS{alertname=~"LLM.+", severity="critical", window="", alertstate="firing"}[7m])
          )
        labels:
          severity: info
          window: 1h
        annotations:
          summary: "{{ $labels.job }} had a page in the last 7 minutes"
          runbook: docs/reference/alerts.md#llmrecentlypaged

      - alert: LLMRecentlyPaged
        expr: |
          group by (job, namespace) (
            max_over_time(ALERTS{alertname=~"LLM.+", severity="critical", window!="6h", alertstate="firing"}[35m])
          )
        labels:
          severity: info
          window: 6h
        annotations:
          summary: "{{ $labels.job }} had a page in the last 35 minutes"
          runbook: docs/reference/alerts.md#llmrecentlypaged

  # Three days of samples cost more to read, so this group runs less often.
  - name: llm-sidecar-budget-days
    interval: 2m
    rules:
      - record: llm_sidecar:verdicts:increase3d
        expr: |
          sum by (job, namespace, class, objective, verdict) (
            increase(llm_sidecar_slo_verdicts_total{objective!="deadline", verdict!="unmeasured"}[3d])
          )
      - record: llm_sidecar:missed:ratio3d
        expr: |
          sum without (verdict) (llm_sidecar:verdicts:increase3d{verdict="missed"})
          / (sum without (verdict) (llm_sidecar:verdicts:increase3d) > 0)

      - alert: LLMBudgetOverspent
        expr: |
          llm_sidecar:missed:ratio3d > on (job, namespace, class) group_left () llm_sidecar:budget
          and llm_sidecar:missed:ratio6h > on (job, namespace, class) group_left () llm_sidecar:budget
          and ignoring (verdict) round(llm_sidecar:verdicts:increase3d{verdict="missed"}) >= 5
        for: 1h
        labels:
          severity: warning
          window: 3d
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of {{ $labels.class }} requests to {{ $labels.job }}
            missed {{ $labels.objective }} in the last 3 days
            {{- range printf "llm_sidecar:budget{job=%q, namespace=%q, class=%q}" $labels.job $labels.namespace $labels.class | query }};
            the goal allows {{ .Value | humanizePercentage }}{{ end }}
          runbook: docs/reference/alerts.md#llmbudgetoverspent
