CREATE VIEW dim AS SELECT k, region FROM read_parquet($dim);
