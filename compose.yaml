# Untested: this file has never been run.
#
# Viewmill keeps examples/pipeline beside one Kafka broker, at localhost:9092. Point Kafka Connect at it, with
# examples/pipeline/connector.json, and read the topic `shops`. Set VIEWMILL_ADMIN_PASSWORD, and then:
#
#   docker compose up --build

services:
  viewmill:
    build: .
    command: [serve, /pipeline.sql]
    environment:
      VIEWMILL_ADMIN_PASSWORD: ${VIEWMILL_ADMIN_PASSWORD:?choose a password for admin}
      BROKERS: kafka:19092
    ports:
      - 127.0.0.1:6543:6543
      - 127.0.0.1:8642:8642
    volumes:
      - ./examples/pipeline/pipeline.sql:/pipeline.sql:ro
      - viewmill:/data
    depends_on:
      kafka:
        condition: service_healthy

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      # A broker tells its clients where to connect, and that differs inside and outside the network.
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      # Sinks use transactions, whose defaults need three brokers.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      # Viewmill's offsets last, so the topics must too.
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports:
      - 127.0.0.1:9092:9092
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      retries: 12

volumes:
  viewmill:
  kafka:
