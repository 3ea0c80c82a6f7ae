SELECT k, COUNT(*) AS n, SUM(v) AS total FROM changes GROUP BY k
