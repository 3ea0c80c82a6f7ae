CREATE TABLE orders (
  id BIGINT PRIMARY KEY, shop TEXT NOT NULL, item TEXT NOT NULL,
  amount DECIMAL(10,2) NOT NULL, status TEXT NOT NULL, placed TIMESTAMPTZ NOT NULL
);

CREATE TABLE shops (shop TEXT PRIMARY KEY, region TEXT NOT NULL);

INSERT INTO shops VALUES
  ('Amsterdam', 'Europe'), ('Lisbon', 'Europe'), ('Nairobi', 'Africa'),
  ('Osaka', 'Asia'), ('Toronto', 'Americas'), ('Lima', 'Americas')
ON CONFLICT DO NOTHING;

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

CREATE VIEW sales WITH METRICS LANGUAGE YAML AS $$
version: 1.1
comment: The latest 600 orders of all the shops
source: orders
joins:
  - name: shops
    source: shops
    using: [shop]
fields:
  - {name: shop, expr: source.shop, display_name: Shop}
  - {name: region, expr: shops.region, display_name: Region}
  - {name: item, expr: item, display_name: Item}
  - name: placed
    expr: date_bin(INTERVAL '5 seconds', placed)
    display_name: Placed
    comment: To 5 seconds, in UTC
    format: {type: date_time, date_format: locale_short_month, time_format: locale_hour_minute_second}
measures:
  - name: revenue
    expr: SUM(amount) FILTER (WHERE status <> 'cancelled')
    display_name: Revenue
    comment: Less cancellations
    format: {type: currency, currency_code: USD, decimal_places: {type: exact, places: 0}}
  - name: orders
    expr: COUNT(*)
    display_name: Orders
    comment: Cancelled or not
  - name: cancelled
    expr: COUNT(*) FILTER (WHERE status = 'cancelled') / NULLIF(MEASURE(orders), 0)
    display_name: Cancelled
    comment: Share of orders
    format: {type: percentage, decimal_places: {type: exact, places: 1}}
  - name: average
    expr: AVG(amount)
    display_name: Average order
    format: {type: currency, currency_code: USD}
materialization:
  materialized_views:
    - name: by_shop
      type: aggregated
      dimensions: [shop, region, item]
      measures: [revenue, orders, cancelled, average]
$$;

CREATE SINK regions_out FROM regions WITH (connector = 'null');

CREATE SCHEMA demo;

CREATE TABLE demo.written (
  id BIGINT PRIMARY KEY, shop TEXT NOT NULL, item TEXT NOT NULL,
  amount DECIMAL(10,2) NOT NULL, status TEXT NOT NULL, placed TIMESTAMPTZ NOT NULL
);
