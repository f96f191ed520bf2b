# docker compose up -d                                InfluxDB and Grafana, at http://localhost:3000
# docker compose --profile load up controller worker  a sweep from this Linux machine
#
# The passwords are made at the first start. To read them:
#   export SLOTHOUND_INFLUX_TOKEN=$(docker compose exec influxdb cat /credentials/influxdb-token)
#   docker compose exec grafana cat /credentials/grafana-password    (the user is admin)
#
# llama-server is not here: on a Mac it needs Metal, which no container has. See docs/dashboards.md and .env.example.
name: slothound

x-slothound: &slothound
  profiles: [load]
  build: .
  init: true
  entrypoint:
    - sh
    - -ec
    - |
      SLOTHOUND_INFLUX_TOKEN=$$(cat /credentials/influxdb-token)
      SLOTHOUND_WORKER_SECRET=$$(cat /credentials/worker-secret)
      export SLOTHOUND_INFLUX_TOKEN SLOTHOUND_WORKER_SECRET
      exec slothound "$$@"
    - sh
  ulimits:
    nofile: 65536

services:
  credentials: # it makes them, and exits
    image: &influxdb influxdb:1.12.4
    user: root # a new volume is root's
    network_mode: none
    entrypoint: [sh, /compose/credentials.sh, /credentials]
    volumes:
      - credentials:/credentials
      - ./compose:/compose:ro
    environment:
      INFLUXDB_PASSWORD: ${INFLUXDB_PASSWORD:-}
      GRAFANA_PASSWORD: ${GRAFANA_PASSWORD:-}

  influxdb:
    image: *influxdb
    restart: unless-stopped
    depends_on:
      credentials: {condition: service_completed_successfully}
    ports: ["127.0.0.1:${INFLUXDB_PORT:-8086}:8086"]
    entrypoint: [sh, /compose/influxdb.sh, /credentials]
    volumes:
      - influxdb:/var/lib/influxdb
      - credentials:/credentials:ro
      - ./compose:/compose:ro
    environment:
      INFLUXDB_REPORTING_DISABLED: "true"
      INFLUXDB_HTTP_LOG_ENABLED: "false"
      INFLUXDB_DATA_QUERY_LOG_ENABLED: "false"
      INFLUXDB_HTTP_AUTH_ENABLED: "true"
      INFLUXDB_HTTP_PING_AUTH_ENABLED: "true"
      INFLUXDB_HTTP_PPROF_AUTH_ENABLED: "true"
    healthcheck:
      test: [CMD, curl, -sS, "http://127.0.0.1:8086/ping"] # any answer will do, a 401 too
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
      - credentials:/credentials:ro
    entrypoint:
      - sh
      - -ec
      - |
        GF_SECURITY_ADMIN_PASSWORD=$$(cat /credentials/grafana-password)
        INFLUXDB_PASSWORD=$$(cat /credentials/influxdb-reader-password)
        export GF_SECURITY_ADMIN_PASSWORD INFLUXDB_PASSWORD
        exec /run.sh
    environment:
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
      - credentials:/credentials:ro
    environment:
      SLOTHOUND_API_KEY: ${SLOTHOUND_API_KEY:-}
      SLOTHOUND_GRAFANA_URL: http://localhost:${GRAFANA_PORT:-3000}

  worker:
    <<: *slothound
    depends_on: [controller]
    command: [worker, --controller=controller:5557]
    scale: ${WORKERS:-2}
    volumes: [credentials:/credentials:ro]
    environment:
      SLOTHOUND_API_KEY: ${SLOTHOUND_API_KEY:-}

volumes:
  credentials:
  influxdb:
  grafana:
  runs:
