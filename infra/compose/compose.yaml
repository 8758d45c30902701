# MinIO and three brokers in three zones, for a trial on one machine. There are no logins, so ports are on loopback.
#
#   docker compose --file infra/compose/compose.yaml build
#   docker compose --file infra/compose/compose.yaml up --detach
#
# Clients on the host use 127.0.0.1:19092, and those in this network broker-a:9092.
# With `--profile monitoring` there are Prometheus and Grafana too. registry.yaml adds the schema registry.
name: sakia

x-sakia: &sakia
  image: sakia:0.2.0
  # The image is built here, and is in no registry.
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-store: &store
  SAKIA_STORE: s3://logs/trial
  AWS_ENDPOINT_URL: http://minio:9000
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: &user sakia
  AWS_SECRET_ACCESS_KEY: &password ${MINIO_PASSWORD:-only-for-a-trial}
  AWS_EC2_METADATA_DISABLED: "true"

x-settings: &settings
  <<: *store
  SAKIA_LISTEN: 0.0.0.0:9092
  SAKIA_PEER_LISTEN: 0.0.0.0:9093
  SAKIA_HTTP_LISTEN: 0.0.0.0:9090
  SAKIA_ZENOH_LISTEN: tcp/0.0.0.0:7447
  SAKIA_CACHE_DIR: /var/cache/sakia
  SAKIA_CACHE_SIZE: 1GiB

x-broker: &broker
  <<: *sakia
  command: [serve]
  depends_on:
    init: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, sakia, topic, list, --bootstrap, "127.0.0.1:9092", --timeout, 3s]
    interval: 5s
    timeout: 5s
    start_period: 1m
  restart: unless-stopped
  stop_grace_period: 30s
  volumes: [/var/cache/sakia]

services:
  minio:
    image: quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    command: [server, --address, "0.0.0.0:9000", /data]
    environment:
      MINIO_ROOT_USER: *user
      MINIO_ROOT_PASSWORD: *password
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 2s
      timeout: 5s
      start_period: 1m
    ports: ["127.0.0.1:9000:9000"]
    restart: unless-stopped
    volumes: ["bucket:/data"]

  init:
    <<: *sakia
    build: {context: ../.., dockerfile: infra/Dockerfile}
    command: [init]
    depends_on:
      minio: {condition: service_healthy}
    environment: *store

  broker-a:
    <<: *broker
    environment:
      <<: *settings
      SAKIA_ZONE: zone-a
      SAKIA_ADVERTISE: broker-a:9092
      SAKIA_PEER_ADVERTISE: broker-a:9093
      SAKIA_LISTENERS: host://0.0.0.0:9094?advertise=127.0.0.1:19092
    ports: ["127.0.0.1:19092:9094", "127.0.0.1:19090:9090"]

  broker-b:
    <<: *broker
    environment:
      <<: *settings
      SAKIA_ZONE: zone-b
      SAKIA_ADVERTISE: broker-b:9092
      SAKIA_PEER_ADVERTISE: broker-b:9093
      SAKIA_LISTENERS: host://0.0.0.0:9094?advertise=127.0.0.1:29092
    ports: ["127.0.0.1:29092:9094", "127.0.0.1:29090:9090"]

  broker-c:
    <<: *broker
    environment:
      <<: *settings
      SAKIA_ZONE: zone-c
      SAKIA_ADVERTISE: broker-c:9092
      SAKIA_PEER_ADVERTISE: broker-c:9093
      SAKIA_LISTENERS: host://0.0.0.0:9094?advertise=127.0.0.1:39092
    ports: ["127.0.0.1:39092:9094", "127.0.0.1:39090:9090"]

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9091:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../chart/monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/sakia.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ../chart/monitoring/dashboard.json:/etc/grafana/sakia.json:ro

volumes:
  bucket:
