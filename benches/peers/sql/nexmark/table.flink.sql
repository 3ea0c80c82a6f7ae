CREATE TABLE $name ($columns$watermark)
WITH ('connector' = 'filesystem', 'path' = $path, 'format' = 'csv');
