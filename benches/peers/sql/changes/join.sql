SELECT region, COUNT(*) AS n, SUM(v) AS total FROM changes JOIN dim ON changes.k = dim.k GROUP BY region
