# docker compose up --build                                     against a simulated engine
# SIDECAR_UPSTREAM=http://host.docker.internal:8000 docker ...   against yours
# Everything here can be read with no password, so every port is published on loopback only.
# On Linux a container cannot reach a server that listens only on the host's loopback, as Ollama
# and llama-server do by default. Bind it to the Docker bridge's address.
# Alertmanager tells nobody until alerts/alertmanager.yml has a receiver. To open a trace, sign in
# to Grafana as admin, with the password admin. `docker compose down --volumes` deletes the state.
name: llm-slo-sidecar

x-image: &image
  build: ../..
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  sidecar:
    <<: *image
    command: [serve, --config, /etc/llm-slo-sidecar/config.yaml]
    environment:
      SIDECAR_UPSTREAM: ${SIDECAR_UPSTREAM:-http://fake-engine:8000}
      SIDECAR_ADMIN_TOKEN: ${SIDECAR_ADMIN_TOKEN:-}
      # Tempo takes no metrics, so only this signal has an endpoint.
      OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://tempo:4318/v1/traces
    ports: ["127.0.0.1:8800:8800", "127.0.0.1:8801:8801"]
    extra_hosts: ["host.docker.internal:host-gateway"]
    volumes:
      - ./sidecar.yaml:/etc/llm-slo-sidecar/config.yaml:ro
      - sidecar:/var/lib/llm-slo-sidecar
    # These then stop after the sidecar has drained.
    depends_on: [fake-engine, tempo]
    # Above shutdown.drain. Docker's default of 10 s would cut streams.
    stop_grace_period: 315s

  fake-engine:
    <<: *image
    command: [fake-engine, --listen, "0.0.0.0:8000", --request-metrics]
    healthcheck: {disable: true}

  prometheus:
    image: docker.io/prom/prometheus:v3.5.3
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=32d
      - --enable-feature=exemplar-storage
      - --web.external-url=http://127.0.0.1:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../../alerts:/etc/prometheus/alerts:ro
      - prometheus:/prometheus
    restart: unless-stopped

  alertmanager:
    image: docker.io/prom/alertmanager:v0.33.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
      - --web.external-url=http://127.0.0.1:9093
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ../../alerts/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager
    restart: unless-stopped

  tempo:
    image: docker.io/grafana/tempo:2.9.5
    command: [-config.file=/etc/tempo.yaml]
    volumes:
      - ./tempo.yaml:/etc/tempo.yaml:ro
      - tempo:/var/tempo
    restart: unless-stopped

  grafana:
    image: docker.io/grafana/grafana:12.3.8
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      # The only role that Grafana supports here. It cannot open a trace: sign in for that.
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/service-level.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasources.yaml:/etc/grafana/provisioning/datasources/sidecar.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/sidecar.yaml:ro
      - ../../dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

volumes:
  sidecar:
  prometheus:
  alertmanager:
  tempo:
  grafana:
