CREATE TABLE changes (k $key_type, v BIGINT)
WITH (connector = 'file', path = '$changes', envelope = '$envelope', retain = false);

CREATE MATERIALIZED VIEW result AS
$query;

CREATE SINK discarded FROM result WITH (connector = 'null');
