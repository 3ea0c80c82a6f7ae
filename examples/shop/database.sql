-- The shop, in PostgreSQL. shop.py has made the role viewmill, with LOGIN, REPLICATION and a password.
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
CREATE TABLE orders (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer_id INTEGER NOT NULL REFERENCES customers,
    placed_at TIMESTAMPTZ NOT NULL DEFAULT now()
);
CREATE TABLE order_lines (
    order_id BIGINT REFERENCES orders ON DELETE CASCADE,
    item TEXT,
    quantity INTEGER NOT NULL,
    price NUMERIC(8,2) NOT NULL,
    PRIMARY KEY (order_id, item)
);

-- All that Viewmill is given: three tables to read, and a schema to write in.
GRANT SELECT ON customers, orders, order_lines TO viewmill;
CREATE PUBLICATION for_viewmill FOR TABLE customers, orders, order_lines WITH (publish_via_partition_root = true);
CREATE SCHEMA reports AUTHORIZATION viewmill;
