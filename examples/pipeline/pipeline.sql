CREATE CONNECTION local WITH (type = 'kafka', brokers = env('BROKERS'));

-- Debezium names a topic after its prefix, the schema and the table.
CREATE TABLE orders (id BIGINT PRIMARY KEY, shop TEXT, item TEXT, amount DECIMAL(12,2))
WITH (connector = 'kafka', connection = 'local', topic = 'shop.public.orders', envelope = 'debezium');

CREATE MATERIALIZED VIEW shops AS
SELECT shop, SUM(amount) AS revenue, ARRAY_AGG(item ORDER BY amount DESC LIMIT 2) AS biggest
FROM orders GROUP BY shop;

CREATE SINK shops_out FROM shops
WITH (connector = 'kafka', connection = 'local', topic = 'shops', envelope = 'upsert');
