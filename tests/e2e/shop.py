"""The tables that the clients' tests share."""

SHOP = """
CREATE TABLE orders (id BIGINT PRIMARY KEY, shop TEXT NOT NULL, item VARCHAR(20), amount DECIMAL(12,2) DEFAULT 1);
CREATE MATERIALIZED VIEW shops AS
SELECT shop, COUNT(*) AS orders, SUM(amount) AS revenue, ARRAY_AGG(item ORDER BY amount DESC LIMIT 2) AS biggest
FROM orders GROUP BY shop;
CREATE VIEW dear AS SELECT id, item FROM orders WHERE amount > 20;
INSERT INTO orders VALUES (1, 'north', 'kettle', 30), (2, 'north', 'mug', 8), (3, 'south', 'pan', 45.5);
"""

# It would take hours, and needs little memory.
ENDLESS = "SELECT SUM(a % 7) FROM generate_series(1, 1000000000000) AS t(a)"
