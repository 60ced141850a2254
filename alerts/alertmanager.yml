# An example that makes one incident one page. Put your own pager and tracker under `receivers`.
route:
  receiver: ticket
  group_by: [job, namespace, alertname]
  repeat_interval: 24h
  routes:
    - receiver: nobody
      matchers: ['severity="info"']
    # All of a service's pages share a group, which a pager shows as one incident.
    - receiver: page
      matchers: ['severity="critical"']
      group_by: [job, namespace]
      group_wait: 5s
      # A page waits for this instead if its group exists, even if all in it are held back.
      group_interval: 10s
      repeat_interval: 4h

receivers:
  - name: nobody
  - name: page
    # webhook_configs: [{url: "http://127.0.0.1:5001/page", send_resolved: true}]
  - name: ticket
    # webhook_configs: [{url: "http://127.0.0.1:5001/ticket", send_resolved: true}]

inhibit_rules:
  # With the service gone, the rest is no news. A GPU fault or a crash loop may be the cause,
  # and the overflow may be all that is left.
  - source_matchers: ['alertname=~"LLMSidecarDown|LLMUpstreamDown"']
    target_matchers:
      - alertname=~"LLM.+"
      - severity!="info"
      - alertname!~"LLMIncident|LLMSidecarDown|LLMSidecarMissing|LLMGPUFault|LLMEngineRestarting|LLMOverflowFailing"
    equal: [job, namespace]

  # What follows from an incident, while it lasts and for 7 minutes more. A pause, a refused file
  # or a failing overflow may be its cause.
  - source_matchers: ['alertname=~"LLMIncident|LLMRecentlyPaged"', 'window=~"|1h"']
    target_matchers:
      - alertname=~"LLMBudget.+|LLMBacklogGrowing|LLMRequestsAbandoned|LLMRequestsShed|LLMRetryStorm|LLMKVCachePressure|LLMEnginePreempting|LLMStoppingRuleEngaged|LLMRetryBudgetSpent|LLMOverflowSustained"
    equal: [job, namespace]

  # It stays in the steady burn's windows for longer.
  - source_matchers: ['alertname="LLMRecentlyPaged"', 'window="6h"']
    target_matchers: ['alertname="LLMBudgetBurningSteadily"']
    equal: [job, namespace]

  # The same misses, over a longer window.
  - source_matchers: ['alertname="LLMBudgetBurningFast"']
    target_matchers: ['alertname=~"LLMBudgetBurningSteadily|LLMBudgetOverspent"']
    equal: [job, namespace, class]
  - source_matchers: ['alertname="LLMBudgetBurningSteadily"']
    target_matchers: ['alertname="LLMBudgetOverspent"']
    equal: [job, namespace, class]

  # A request that misses any objective misses on_time too.
  - source_matchers: ['alertname=~"LLMBudget.+"', 'objective="on_time"']
    target_matchers: ['alertname=~"LLMBudget.+"', 'objective!="on_time"']
    equal: [job, namespace, class, alertname]

  - source_matchers: ['alertname="LLMEnginePreempting"']
    target_matchers: ['alertname="LLMKVCachePressure"']
    equal: [job, namespace, instance, upstream]

  # A class that is held back is turned away, or gives up.
  - source_matchers: ['alertname=~"LLMStoppingRuleEngaged|LLMQueuePaused"']
    target_matchers: ['alertname=~"LLMRequestsShed|LLMRequestsAbandoned"']
    equal: [job, namespace, class]

  - source_matchers: ['alertname="LLMOverflowFailing"']
    target_matchers: ['alertname="LLMOverflowSustained"']
    equal: [job, namespace]
