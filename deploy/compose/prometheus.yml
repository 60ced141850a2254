global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts/*.rules.yml]

alerting:
  alertmanagers:
    - static_configs: [{targets: ["alertmanager:9093"]}]

scrape_configs:
  - job_name: llm-slo-sidecar
    static_configs: [{targets: ["sidecar:8801"]}]
