CREATE TABLE flights (id BIGINT PRIMARY KEY, carrier TEXT, delay INT, flight INT, departs TIMESTAMPTZ)
WITH (connector = 'kafka', brokers = '$brokers', topic = '$source', envelope = 'debezium');

CREATE MATERIALIZED VIEW carriers AS
$query;

CREATE SINK carriers_out FROM carriers
WITH (connector = 'kafka', brokers = '$brokers', topic = '$sink', envelope = 'upsert');
