# Prometheus and Grafana, which both compose files include.
x-common: &common
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging:
    driver: local

services:
  prometheus:
    <<: *common
    image: prom/prometheus:v3.5.0
    ports:
      - "${PUBLISH_PROMETHEUS:-127.0.0.1:9090}:9090"
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    configs:
      - source: scrape-key
        target: /run/scrape-key

  grafana:
    <<: *common
    image: grafana/grafana:12.3.1
    ports:
      - "${PUBLISH_GRAFANA:-127.0.0.1:3000}:3000"
    environment:
      # No account, and so no password: whoever reaches the port can look, and change nothing.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/pointserve.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    volumes:
      - ./grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/dashboards:/etc/grafana/provisioning/dashboards:ro

configs:
  scrape-key:
    # A server without keys ignores it.
    content: ${SCRAPE_KEY:-${POINTSERVE_API_KEYS:-none}}

volumes:
  prometheus:
