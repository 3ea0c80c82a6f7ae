CREATE VIEW changes AS SELECT k, v FROM read_parquet($changes);
