# Values for the prometheus-adapter Helm chart. In the adapter's own config file, this list is
# `externalRules`.
prometheus:
  url: http://prometheus-operated.monitoring.svc
  port: 9090
rules:
  external:
    - seriesQuery: llm_sidecar:desired_replicas{namespace!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
      name: {matches: "^llm_sidecar:desired_replicas$", as: llm_sidecar_desired_replicas}
      metricsQuery: max by (namespace, workload) (<<.Series>>{<<.LabelMatchers>>})
