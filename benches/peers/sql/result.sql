CREATE MATERIALIZED VIEW result AS
$query;

CREATE SINK discarded FROM result WITH (connector = 'null');
