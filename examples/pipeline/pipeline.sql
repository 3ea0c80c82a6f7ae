CREATE CONNECTION local WITH (type = 'kafka', brokers = env('BROKERS'));

-- The events carry no schema, so the table says how Debezium wrote the amounts.
CREATE TABLE orders (id BIGINT PRIMARY KEY, shop TEXT, item TEXT, amount DECIMAL(12,2))
WITH (connector = 'kafka', connection = 'local', topic = 'orders', envelope = 'debezium', decimal_mode = 'precise');

CREATE MATERIALIZED VIEW shops AS
SELECT shop, SUM(amount) AS revenue, ARRAY_AGG(item ORDER BY amount DESC LIMIT 2) AS biggest
FROM orders GROUP BY shop;

CREATE SINK shops_out FROM shops
WITH (connector = 'kafka', connection = 'local', topic = 'shops', envelope = 'upsert');
