COPY (SELECT *, 1 AS _diff FROM read_parquet($generated)) TO $inserted;
COPY (SELECT *, -1 AS _diff FROM read_parquet($generated) WHERE $key % 10 = 3) TO $retracted;
COPY (SELECT * FROM read_parquet($generated) WHERE $key % 10 <> 3) TO $left;
