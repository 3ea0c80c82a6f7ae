CREATE CONNECTION shop WITH (type = 'postgres', host = '127.0.0.1', port = env('SHOP_PORT'), database = 'shop',
                             user = 'viewmill', password = env('SHOP_PASSWORD'), publication = 'for_viewmill');

-- Columns and keys come from the database. The three tables change together, by whole transactions.
CREATE TABLE customers WITH (connector = 'postgres', connection = 'shop', table = 'public.customers');
CREATE TABLE orders WITH (connector = 'postgres', connection = 'shop', table = 'public.orders');
CREATE TABLE order_lines WITH (connector = 'postgres', connection = 'shop', table = 'public.order_lines');

-- The five customers who have spent the most. When one cancels and drops out, the sixth moves up.
CREATE MATERIALIZED VIEW leaderboard AS
SELECT c.name AS customer, SUM(l.quantity) AS items, SUM(l.quantity * l.price) AS spent
FROM customers c
JOIN orders o ON o.customer_id = c.id
JOIN order_lines l ON l.order_id = o.id
GROUP BY c.name
ORDER BY spent DESC, customer
LIMIT 5;

-- The sink makes this table, and keeps it equal to the view.
CREATE SINK leaderboard_out FROM leaderboard
WITH (connector = 'postgres', connection = 'shop', table = 'reports.leaderboard', key = 'customer');
