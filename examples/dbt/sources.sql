-- The tables that the project reads. In production they would have connectors.
CREATE SCHEMA raw;

CREATE TABLE raw.customers (id INT PRIMARY KEY, name TEXT NOT NULL, country TEXT, updated_at TIMESTAMP NOT NULL);
INSERT INTO raw.customers VALUES
  (1, 'Ana', 'PT', '2025-03-01 09:00'),
  (2, 'Bo', 'SE', '2025-03-01 09:10'),
  (3, 'Chie', 'JP', '2025-03-01 09:20');

CREATE TABLE raw.orders (
  id BIGINT PRIMARY KEY, customer_id INT, shop TEXT, status TEXT, amount NUMERIC(12, 2), updated_at TIMESTAMP NOT NULL);
INSERT INTO raw.orders VALUES
  (1, 1, 'north', 'shipped', 30.00, '2025-03-01 10:00'),
  (2, 1, 'south', 'placed', 8.50, '2025-03-01 10:05'),
  (3, 2, 'north', 'placed', 45.00, '2025-03-01 11:00'),
  (4, 3, 'east', 'shipped', 12.25, '2025-03-02 08:00'),
  (5, 3, 'south', 'returned', 99.00, '2025-03-02 09:30');
