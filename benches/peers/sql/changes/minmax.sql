SELECT k, MIN(v) AS low, MAX(v) AS high FROM changes GROUP BY k
