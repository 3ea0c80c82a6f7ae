CREATE VIEW flights AS
SELECT id, carrier, delay, flight, day FROM read_parquet($changes, file_row_number = true)
WHERE _op <> 'd' AND file_row_number IN (
  SELECT MAX(file_row_number) FROM read_parquet($changes, file_row_number = true) GROUP BY id
);
