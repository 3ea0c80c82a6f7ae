CREATE VIEW changes AS SELECT * EXCLUDE (_diff) FROM read_parquet($changes);
