CREATE VIEW $name AS SELECT * FROM read_parquet($path);
