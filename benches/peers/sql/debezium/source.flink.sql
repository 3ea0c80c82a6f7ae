-- Flink retracts each event's `before`, so it keeps no rows. Like librdkafka, its client checks no checksums.
CREATE TABLE flights (
  id BIGINT, carrier STRING, delay INT, flight INT, departs TIMESTAMP_LTZ(6), PRIMARY KEY (id) NOT ENFORCED)
WITH (
  'connector' = 'kafka', 'properties.bootstrap.servers' = '$brokers', 'topic' = '$source',
  'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset',
  'properties.check.crcs' = 'false', 'properties.max.poll.records' = '10000',
  'format' = 'debezium-json', 'debezium-json.timestamp-format.standard' = 'ISO-8601');
