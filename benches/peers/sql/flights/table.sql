CREATE TABLE flights (id $key_type PRIMARY KEY, carrier TEXT, delay INT, flight INT, day DATE)
WITH (connector = 'file', path = '$changes');

$result
