SELECT k, max(v, 10) AS best FROM changes GROUP BY k
