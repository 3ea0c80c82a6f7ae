CREATE TABLE $name ($columns$watermark)
WITH (connector = 'file', path = $path, header = false, retain = false);
