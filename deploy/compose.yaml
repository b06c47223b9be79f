# A standalone cell on one machine. See docs/reference/deploy.md.
name: moorage

x-service: &service
  image: ${MOORAGE_IMAGE:-moorage:0.1.0}
  pull_policy: ${MOORAGE_PULL_POLICY:-never} # it is built here, and the name is not ours elsewhere
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  networks: [stores]
  depends_on: [kafka]
  environment: &environment
    MOORAGE_KAFKA: kafka:9092
    MOORAGE_METRICS_PORT: "9090"
  healthcheck:
    test:
      - CMD
      - python3
      - -c
      - import urllib.request; urllib.request.urlopen("http://127.0.0.1:9090/readyz")
    interval: 5s
    timeout: 10s
    start_period: 2m

services:
  kafka:
    image: ${KAFKA_IMAGE:-apache/kafka:4.4.0}
    restart: unless-stopped
    networks: [stores]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      CLUSTER_ID: bW9vcmFnZS1jb21wb3NlMQ
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"

  postgres:
    image: ${POSTGRES_IMAGE:-postgres:18}
    restart: unless-stopped
    networks: [stores]
    volumes: ["postgres:/var/lib/postgresql"]
    environment:
      POSTGRES_USER: moorage
      POSTGRES_DB: moorage
      POSTGRES_PASSWORD: &password ${POSTGRES_PASSWORD:?choose one, and keep it in deploy/.env}

  allocator:
    <<: *service
    command: [allocator]

  claim-api:
    <<: *service
    command: [claim-api, --data=/data, --host=0.0.0.0, "--port=${MOORAGE_PORT:-7443}"]
    depends_on: [kafka, postgres]
    networks: [stores, default]
    # The same port inside and out, so that /data/kubeconfig works on the host.
    ports: ["127.0.0.1:${MOORAGE_PORT:-7443}:${MOORAGE_PORT:-7443}"]
    volumes: ["credentials:/data"]
    environment:
      <<: *environment
      MOORAGE_POSTGRES: postgresql://moorage@postgres/moorage
      PGPASSWORD: *password

  node-agent:
    <<: *service
    command: [node-agent, "--node-name=${MOORAGE_NODE_NAME:-local}"]

networks:
  stores:
    internal: true # Kafka has no authentication here

volumes:
  credentials:
  kafka:
  postgres:
