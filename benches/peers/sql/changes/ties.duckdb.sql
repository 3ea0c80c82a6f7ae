SELECT k, min_by(v, (-score, v), 10) AS best FROM changes GROUP BY k
