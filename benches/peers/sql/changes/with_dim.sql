CREATE TABLE dim (k $key_type, region BIGINT)
WITH (connector = 'file', path = '$dim', envelope = 'diff', retain = false);

CREATE TABLE changes (k $key_type, v BIGINT)
WITH (connector = 'file', path = '$nothing', envelope = '$envelope', retain = false);

$result

-- A query waits for the sources, so dim is loaded before the first change.
SELECT 1 AS loaded WHERE false;
ALTER TABLE changes SET OPTIONS (path = '$changes');
