CREATE TABLE orders (
  id BIGINT PRIMARY KEY, shop TEXT NOT NULL, item TEXT NOT NULL,
  amount DECIMAL(10,2) NOT NULL, status TEXT NOT NULL, placed TIMESTAMPTZ NOT NULL
);

CREATE TABLE shops (shop TEXT PRIMARY KEY, region TEXT NOT NULL);

INSERT INTO shops VALUES
  ('Amsterdam', 'Europe'), ('Lisbon', 'Europe'), ('Nairobi', 'Africa'),
  ('Osaka', 'Asia'), ('Toronto', 'Americas'), ('Lima', 'Americas');

CREATE MATERIALIZED VIEW leaderboard AS
SELECT shop, COUNT(*) AS orders, SUM(amount) AS revenue,
       ARRAY_AGG(STRUCT(item, amount) ORDER BY amount DESC LIMIT 3) AS biggest
FROM orders WHERE status <> 'cancelled'
GROUP BY shop ORDER BY revenue DESC;

CREATE MATERIALIZED VIEW regions AS
SELECT region, SUM(revenue) AS revenue, SUM(orders) AS orders
FROM leaderboard JOIN shops USING (shop)
GROUP BY region ORDER BY revenue DESC;

CREATE MATERIALIZED VIEW recent_sales AS
SELECT date_bin(INTERVAL '5 seconds', placed) AS time, SUM(amount) AS revenue, COUNT(*) AS orders
FROM orders WHERE placed > now() - INTERVAL '2 minutes' AND status <> 'cancelled'
GROUP BY 1 ORDER BY 1;

CREATE SINK regions_out FROM regions WITH (connector = 'null');
