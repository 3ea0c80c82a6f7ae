CREATE VIEW changes AS
SELECT * EXCLUDE (_diff) FROM read_parquet($changes) inserted
ANTI JOIN (FROM read_parquet($changes) WHERE _diff = -1) retracted USING (v)
WHERE inserted._diff = 1;
