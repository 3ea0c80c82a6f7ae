-- What happens in PostgreSQL while Debezium watches. A statement ends at a semicolon that ends a line.

-- Every common type. Each row is sent by the snapshot, and a copy of it from the log.
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TABLE types (
  id INT PRIMARY KEY, yes BOOLEAN, small SMALLINT, whole INT DEFAULT 7, big BIGINT, single REAL, twice DOUBLE PRECISION,
  price NUMERIC(12,2), wide NUMERIC(38,10), free NUMERIC, cash MONEY,
  words TEXT DEFAULT 'unsaid', short VARCHAR(20), data BYTEA, token UUID, doc JSON, tree JSONB, feeling mood,
  day DATE, clock TIME, clock_ms TIME(3), moment TIMESTAMP, moment_ms TIMESTAMP(3), instant TIMESTAMPTZ, span INTERVAL,
  address INET, period INT4RANGE,
  numbers INT[], labels TEXT[], prices NUMERIC(12,2)[], days DATE[], moments TIMESTAMP[], tokens UUID[]);
INSERT INTO types VALUES (
  1, true, 12, 1234, 123456789012, 1.5, 0.1, 12.34, 123456789.5, 3.14159, 19.99,
  'naïve "café" \ 🙂', '1234', '\x00ff10', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"a":  1}', '{"a": [1, null]}', 'glad',
  '2024-02-29', '12:30:45.123456', '12:30:45.123', '2024-02-29 12:30:45.123456', '2024-02-29 12:30:45.123',
  '2024-02-29 12:30:45.123456+01', '04:05:06.789', '192.0.2.1', '[1,5)',
  '{1,NULL,3}', '{a,"b c",NULL}', '{1.50,-2.25}', '{2024-02-29,NULL}', '{"2024-02-29 12:30:45.123456"}',
  '{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}');
INSERT INTO types VALUES (
  2, false, -32768, -2147483648, -9223372036854775808, -3.4028235e38, 5e-324, -9999999999.99,
  -9999999999999999999999999999.9999999999, -0.000000001, -0.01,
  '', '', '', '00000000-0000-0000-0000-000000000000', '[]', '"text"', 'sad',
  '0001-01-01', '00:00', '00:00', '1969-12-31 23:59:59.999999', '1900-01-01 00:00:00.001',
  '1969-12-31 23:59:59.999999+00', '-00:00:01', '2001:db8::1', 'empty', '{}', '{}', '{}', '{}', '{}', '{}');
INSERT INTO types VALUES (
  3, true, 32767, 2147483647, 9223372036854775807, 'NaN', 'Infinity', 9999999999.99,
  9999999999999999999999999999.9999999999, 100000000000000000000, 1000000,
  E'two\nlines\t', 'null', '\x5c78', 'ffffffff-ffff-ffff-ffff-ffffffffffff', '1', '{}', 'glad',
  '9999-12-31', '23:59:59.999999', '23:59:59.999', '9999-12-31 23:59:59.999999', '9999-12-31 23:59:59.999',
  '9999-12-31 23:59:59.999999+00', '23:59:59.999999', '192.0.2.0/24', '[1,)',
  '{2147483647}', '{""}', '{0.00}', '{1969-12-31}', '{"1969-12-31 23:59:59.999999"}', '{NULL}');
INSERT INTO types (id, whole, words) VALUES (4, NULL, NULL);

-- Values at or past the ends of Viewmill's types, one in each row.
CREATE TABLE edges (
  id INT PRIMARY KEY, day DATE, clock TIME, moment TIMESTAMP, instant TIMESTAMPTZ, free NUMERIC, span INTERVAL,
  zoned TIMETZ);

-- The large values of this table are stored apart (TOAST), so an update that leaves them alone does not send them.
CREATE TABLE notes (
  id INT PRIMARY KEY, n INT, body TEXT, data BYTEA, tree JSONB, labels TEXT[], numbers INT[], days DATE[], tokens UUID[])
  WITH (toast_tuple_target = 128);
ALTER TABLE notes ALTER body SET STORAGE EXTERNAL, ALTER data SET STORAGE EXTERNAL, ALTER tree SET STORAGE EXTERNAL,
  ALTER labels SET STORAGE EXTERNAL, ALTER numbers SET STORAGE EXTERNAL, ALTER days SET STORAGE EXTERNAL,
  ALTER tokens SET STORAGE EXTERNAL;
CREATE FUNCTION note(id INT) RETURNS notes LANGUAGE sql RETURN (
  id, 0, repeat(id::TEXT, 1400), repeat(id::TEXT, 120)::BYTEA, jsonb_build_object('a', repeat(id::TEXT, 120)),
  ARRAY[repeat(id::TEXT, 120)], array_fill(id, '{30}'), array_fill(DATE '2024-01-01' + id, '{30}'),
  array_fill(md5(id::TEXT)::UUID, '{8}'))::notes;
INSERT INTO notes SELECT * FROM note(1);

-- An update or a delete of this table names its row by `email`, and not by its primary key.
CREATE TABLE members (id INT PRIMARY KEY, email TEXT NOT NULL UNIQUE, n INT);
ALTER TABLE members REPLICA IDENTITY USING INDEX members_email_key;
INSERT INTO members VALUES (1, 'a@example.com', 0), (2, 'b@example.com', 0), (3, 'c@example.com', 0);

CREATE TABLE items (id INT PRIMARY KEY, shop TEXT, n INT);
INSERT INTO items VALUES (1, 'a', 1), (2, 'b', 2);

CREATE TABLE emptied (id INT PRIMARY KEY, shop TEXT, n INT);
INSERT INTO emptied VALUES (1, 'a', 1);

-- After each transaction, the balances and the transfers add up to 300.
CREATE TABLE accounts (id INT PRIMARY KEY, balance INT);
ALTER TABLE accounts REPLICA IDENTITY FULL;
CREATE TABLE transfers (id INT PRIMARY KEY, amount INT);
INSERT INTO accounts VALUES (1, 100), (2, 100), (3, 100);

-- The connectors start here.

INSERT INTO types SELECT (jsonb_populate_record(types, jsonb_build_object('id', id + 10))).* FROM types;

INSERT INTO edges (id, day) VALUES (1, 'infinity'), (2, '-infinity'), (3, '0044-03-15 BC');
INSERT INTO edges (id, clock) VALUES (4, '24:00');
INSERT INTO edges (id, moment) VALUES (5, 'infinity'), (6, '-infinity');
INSERT INTO edges (id, instant) VALUES (7, 'infinity'), (8, '-infinity');
INSERT INTO edges (id, free) VALUES (9, 'NaN'), (10, 1e40);
INSERT INTO edges (id, span) VALUES (11, '1 year 2 months 3 days 04:05:06');
INSERT INTO edges (id, zoned) VALUES (12, '12:30:45+02');

INSERT INTO notes SELECT * FROM note(2);
INSERT INTO notes SELECT * FROM note(3);
UPDATE notes SET n = 1 WHERE id = 1;
UPDATE notes SET n = 2, labels = '{new}' WHERE id = 2;
UPDATE notes SET id = 4 WHERE id = 1;
UPDATE notes SET n = 3 WHERE id = 4;
UPDATE notes SET id = 5 WHERE id = 2;
UPDATE notes SET id = 6 WHERE id = 5;
DELETE FROM notes WHERE id = 3;

UPDATE members SET n = 1 WHERE id = 1;
UPDATE members SET email = 'd@example.com' WHERE id = 2;
DELETE FROM members WHERE id = 3;

INSERT INTO items VALUES (3, 'a', 3), (4, 'b', 4);
UPDATE items SET n = 10 WHERE id = 1;
UPDATE items SET id = 5 WHERE id = 2;
SELECT pg_logical_emit_message(true, 'greeting', 'hello');
DELETE FROM items WHERE id = 3;
UPDATE items SET shop = NULL WHERE id = 4;

INSERT INTO emptied VALUES (2, 'a', 2);
TRUNCATE emptied;
INSERT INTO emptied VALUES (3, 'a', 3);
TRUNCATE emptied;
INSERT INTO emptied VALUES (4, 'a', 4);

BEGIN;
UPDATE accounts SET balance = balance - 10;
INSERT INTO transfers VALUES (1, 10), (2, 20);
COMMIT;
BEGIN;
DELETE FROM transfers WHERE id = 1;
INSERT INTO items VALUES (6, 'c', 6);
UPDATE accounts SET id = 4, balance = balance + 10 WHERE id = 1;
COMMIT;
BEGIN;
UPDATE accounts SET balance = 0;
ROLLBACK;
BEGIN;
INSERT INTO transfers VALUES (3, 90);
DELETE FROM accounts WHERE id = 2;
COMMIT;
