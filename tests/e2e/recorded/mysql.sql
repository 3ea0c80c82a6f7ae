-- What happens in MySQL while Debezium watches. A statement ends at a semicolon that ends a line.

-- Every common type. Each row is sent by the snapshot, and a copy of it from the log.
CREATE TABLE types (
  id INT PRIMARY KEY, yes BOOLEAN, flag BIT(1), tiny TINYINT, small SMALLINT, medium MEDIUMINT, whole INT DEFAULT 7,
  positive INT UNSIGNED, big BIGINT, huge BIGINT UNSIGNED, single FLOAT, twice DOUBLE,
  price DECIMAL(12,2), wide DECIMAL(65,30), words TEXT, short VARCHAR(20) DEFAULT 'unsaid', code CHAR(3),
  data BLOB, bytes VARBINARY(8), tree JSON, feeling ENUM('sad', 'glad'), choices SET('a', 'b', 'c'),
  day DATE, era YEAR, clock TIME, clock_us TIME(6), moment DATETIME, moment_us DATETIME(6), instant TIMESTAMP(6) NULL);
INSERT INTO types VALUES (
  1, true, 1, 12, 123, 1234, 12345, 123456, 123456789012, 123456789012, 1.5, 0.1,
  12.34, 123456789.5, 'naïve "café" \\ 🙂', '1234', 'abc', x'00ff10', x'01', '{"a": [1, null]}', 'glad', 'a,c',
  '2024-02-29', 2024, '12:30:45', '12:30:45.123456', '2024-02-29 12:30:45', '2024-02-29 12:30:45.123456',
  '2024-02-29 12:30:45.123456');
INSERT INTO types VALUES (
  2, false, 0, -128, -32768, -8388608, -2147483648, 0, -9223372036854775808, 0, -0.25, -1.7976931348623157e308,
  -9999999999.99, -0.000000001, '', '', '', x'', x'', '[]', 'sad', '',
  '1000-01-01', 1901, '00:00:00', '00:00:00', '1000-01-01 00:00:00', '1969-12-31 23:59:59.999999',
  '1970-01-01 00:00:01');
INSERT INTO types VALUES (
  3, true, 1, 127, 32767, 8388607, 2147483647, 4294967295, 9223372036854775807, 18446744073709551615, 1024, 1e-300,
  9999999999.99, 100000000000000000000, 'two\nlines\t', 'null', 'z', x'5c78', x'ffffffffffffffff', '"text"', 'glad',
  'a,b,c', '9999-12-31', 2155, '23:59:59', '23:59:59.999999', '9999-12-31 23:59:59', '9999-12-31 23:59:59.999999',
  '2038-01-19 03:14:07.999999');
INSERT INTO types (id, whole, short) VALUES (4, NULL, NULL);

-- Values at or past the ends of Viewmill's types, one in each row.
CREATE TABLE edges (id INT PRIMARY KEY, clock TIME, wide DECIMAL(65,30), bits BIT(12));

CREATE TABLE items (id INT PRIMARY KEY, shop TEXT, n INT);
INSERT INTO items VALUES (1, 'a', 1), (2, 'b', 2);

CREATE TABLE emptied (id INT PRIMARY KEY, shop TEXT, n INT);
INSERT INTO emptied VALUES (1, 'a', 1);

-- After each transaction, the balances and the transfers add up to 300.
CREATE TABLE accounts (id INT PRIMARY KEY, balance INT);
CREATE TABLE transfers (id INT PRIMARY KEY, amount INT);
INSERT INTO accounts VALUES (1, 100), (2, 100), (3, 100);

-- The connectors start here.

INSERT INTO types SELECT
  id + 10, yes, flag, tiny, small, medium, whole, positive, big, huge, single, twice, price, wide, words, short, code,
  data, bytes, tree, feeling, choices, day, era, clock, clock_us, moment, moment_us, instant FROM types;

INSERT INTO edges (id, clock) VALUES (1, '100:00:00'), (2, '-838:59:59'), (3, '24:00:00');
INSERT INTO edges (id, wide) VALUES (4, 12345678901234567890123456789012345.123456789012345678901234567891);
INSERT INTO edges (id, bits) VALUES (5, b'101000000001');

INSERT INTO items VALUES (3, 'a', 3), (4, 'b', 4);
UPDATE items SET n = 10 WHERE id = 1;
UPDATE items SET id = 5 WHERE id = 2;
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
