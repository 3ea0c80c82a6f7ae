CREATE TABLE changes (k $key_type, v BIGINT$more)
WITH (connector = 'file', path = '$changes', envelope = '$envelope', retain = $retain);

$result
