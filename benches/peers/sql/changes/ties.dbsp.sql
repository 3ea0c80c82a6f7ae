-- For DuckDB: the top 10 in the shape of dbsp's result.
SELECT k, unnest(min_by(v, (-score, v), 10)) AS v FROM changes GROUP BY k
