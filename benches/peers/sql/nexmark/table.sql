CREATE TABLE $name ($columns)
WITH (connector = 'file', path = $path, header = false, retain = false);
