CREATE VIEW changes AS
SELECT k, v FROM read_parquet($changes) inserted
ANTI JOIN (FROM read_parquet($changes) WHERE _diff = -1) retracted USING (v)
WHERE inserted._diff = 1;
