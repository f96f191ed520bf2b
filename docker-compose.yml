# docker compose up -d                                InfluxDB and Grafana, at http://localhost:3000
# docker compose --profile load up controller worker  a sweep from this Linux machine
#
# llama-server is not here: on a Mac it needs Metal, which no container has. See docs/dashboards.md and .env.example.
name: slothound

x-slothound: &slothound
  profiles: [load]
  build: .
  init: true
  ulimits:
    nofile: 65536

services:
  influxdb:
    image: influxdb:1.12.4
    restart: unless-stopped
    ports: ["127.0.0.1:${INFLUXDB_PORT:-8086}:8086"]
    volumes: [influxdb:/var/lib/influxdb]
    environment:
      INFLUXDB_DB: slothound
      INFLUXDB_REPORTING_DISABLED: "true"
      INFLUXDB_HTTP_LOG_ENABLED: "false"
      INFLUXDB_DATA_QUERY_LOG_ENABLED: "false"
      # A password turns authentication on. The users are made only when the volume is new.
      INFLUXDB_HTTP_AUTH_ENABLED: ${INFLUXDB_PASSWORD:+true}
      INFLUXDB_ADMIN_USER: slothound
      INFLUXDB_ADMIN_PASSWORD: ${INFLUXDB_PASSWORD:-}
      INFLUXDB_READ_USER: grafana
      INFLUXDB_READ_USER_PASSWORD: ${INFLUXDB_PASSWORD:-}
    healthcheck:
      # By the service's name: on a first start, a temporary influxd answers on loopback.
      test: [CMD, curl, -fsS, "http://influxdb:8086/ping"]
      interval: 5s
      timeout: 3s
      retries: 24

  grafana:
    image: grafana/grafana:13.1.4 # 13.2 moves the InfluxDB datasource out of the core
    restart: unless-stopped
    depends_on:
      influxdb: {condition: service_healthy}
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./dashboards:/etc/grafana/slothound:ro
      - ./dashboards/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./dashboards/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./dashboards/provisioning/alerting:/etc/grafana/provisioning/alerting:ro
    # With no password given, Grafana's would be `admin`. This makes it one that nobody knows.
    entrypoint:
      - sh
      - -c
      - GF_SECURITY_ADMIN_PASSWORD="$${GRAFANA_PASSWORD:-$$(cat /proc/sys/kernel/random/uuid)}" exec /run.sh
    environment:
      GRAFANA_PASSWORD: ${GRAFANA_PASSWORD:-}
      INFLUXDB_PASSWORD: ${INFLUXDB_PASSWORD:-}
      GF_AUTH_ANONYMOUS_ENABLED: "true" # to view, not to edit
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/slothound/slot-leaks.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 5s
      timeout: 3s
      retries: 24

  controller:
    <<: *slothound
    depends_on:
      influxdb: {condition: service_healthy}
      grafana: {condition: service_started}
    command:
      - run
      - ${SCENARIO:-leak-hunt}
      - --url=${SERVER_URL:-}
      - --influx=http://influxdb:8086
      - --bind=0.0.0.0:5557 # not published: only this project's containers reach it
      - --expect-workers=${WORKERS:-2}
    volumes:
      - runs:/work/runs
      - ./scenarios:/work/scenarios:ro
    environment:
      SLOTHOUND_API_KEY: ${SLOTHOUND_API_KEY:-}
      SLOTHOUND_INFLUX_TOKEN: slothound:${INFLUXDB_PASSWORD:-}
      SLOTHOUND_GRAFANA_URL: http://localhost:${GRAFANA_PORT:-3000}

  worker:
    <<: *slothound
    depends_on: [controller]
    command: [worker, --controller=controller:5557]
    scale: ${WORKERS:-2}
    environment:
      SLOTHOUND_API_KEY: ${SLOTHOUND_API_KEY:-}

volumes:
  influxdb:
  grafana:
  runs:
