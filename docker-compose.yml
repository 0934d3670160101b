# PostgreSQL, Kafka, Confluent's registry, the relay, and a writer of one order a second.
#
#   docker compose up --build --wait
#   docker compose exec relay postrider tail outbox.event.order
#
# With `--profile monitoring`, also Prometheus, Grafana and a Kafka UI.
name: postrider

services:
  postgres:
    image: postgres:18.6
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_DB: shop
      POSTGRES_USER: postrider
      POSTGRES_PASSWORD: postrider
    volumes:
      - ./migrations/outbox.sql:/docker-entrypoint-initdb.d/outbox.sql:ro
    ports:
      - 127.0.0.1:5432:5432
    healthcheck:
      # Over TCP, which opens only after the table has been created.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postrider, --dbname=shop]
      interval: 2s
      retries: 30

  kafka:
    # 4.3.0 to 4.4.0 can lose transaction markers when a broker restarts (KAFKA-20734).
    image: apache/kafka:4.2.2
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports:
      - 127.0.0.1:9092:9092
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  registry:
    image: confluentinc/cp-schema-registry:8.3.0
    depends_on:
      kafka: { condition: service_healthy }
    environment:
      SCHEMA_REGISTRY_HOST_NAME: registry
      SCHEMA_REGISTRY_LISTENERS: http://0.0.0.0:8081
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: PLAINTEXT://kafka:19092
    ports:
      - 127.0.0.1:8081:8081
    healthcheck:
      # The port opens once the registry has read its topic.
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/8081"]
      interval: 3s
      retries: 40

  relay:
    build: .
    depends_on:
      postgres: { condition: service_healthy }
      kafka: { condition: service_healthy }
      registry: { condition: service_healthy }
    environment:
      POSTRIDER_POSTGRES__URL: postgres://postrider:postrider@postgres/shop
      POSTRIDER_KAFKA__BROKERS: kafka:19092
      POSTRIDER_REGISTRY__URL: http://registry:8081
      # The writer may start before the slot exists.
      POSTRIDER_OUTBOX__EXISTING_ROWS: publish
    volumes:
      - ./config:/etc/postrider:ro
    # The health check is the image's: GET /ready on this port.
    ports:
      - 127.0.0.1:9464:9464
    stop_grace_period: 40s
    read_only: true
    cap_drop: [ALL]

  writer:
    image: postgres:18.6
    depends_on:
      relay: { condition: service_healthy }
    command: [psql, --quiet, --file=/orders.sql, "postgres://postrider:postrider@postgres/shop"]
    volumes:
      - ./tests/demo/orders.sql:/orders.sql:ro
    healthcheck:
      test:
        - CMD-SHELL
        - >-
          psql postgres://postrider:postrider@postgres/shop --tuples-only --command
          "SELECT max(created_at) > now() - interval '10 s' FROM outbox" | grep -q t
      interval: 5s
      retries: 12
    init: true
    stop_signal: SIGTERM
    restart: on-failure

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
    ports:
      - 127.0.0.1:9090:9090
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 3s
      retries: 20

  grafana:
    image: grafana/grafana:12.2.0
    profiles: [monitoring]
    depends_on:
      prometheus: { condition: service_healthy }
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/postrider.json
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/postrider.json:ro
    ports:
      - 127.0.0.1:3000:3000
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 3s
      retries: 40

  kafka-ui:
    image: kafbat/kafka-ui:v1.4.2
    profiles: [monitoring]
    depends_on:
      kafka: { condition: service_healthy }
      registry: { condition: service_healthy }
    environment:
      KAFKA_CLUSTERS_0_NAME: postrider
      KAFKA_CLUSTERS_0_BOOTSTRAPSERVERS: kafka:19092
      KAFKA_CLUSTERS_0_SCHEMAREGISTRY: http://registry:8081
      # It has no login, and could otherwise delete the checkpoint topic.
      KAFKA_CLUSTERS_0_READONLY: "true"
    ports:
      - 127.0.0.1:8080:8080
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/actuator/health"]
      interval: 5s
      retries: 30
