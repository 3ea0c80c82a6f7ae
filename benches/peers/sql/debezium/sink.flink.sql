CREATE TABLE carriers (
  carrier STRING, flights BIGINT, total_delay INT, last_departure TIMESTAMP_LTZ(6), PRIMARY KEY (carrier) NOT ENFORCED)
WITH (
  'connector' = 'upsert-kafka', 'properties.bootstrap.servers' = '$brokers', 'topic' = '$sink',
  'key.format' = 'json', 'value.format' = 'json', 'value.json.timestamp-format.standard' = 'ISO-8601');
