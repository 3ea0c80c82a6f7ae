-- For DuckDB: the top 10 in the shape of dbsp's result.
SELECT k, unnest(max(v, 10)) AS v, 1 AS copies FROM changes GROUP BY k
