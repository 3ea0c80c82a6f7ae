-- Flink's average of integers would be truncated.
SELECT category, AVG(CAST(winning AS DOUBLE)) AS average
FROM (
  SELECT a.id, a.category, MAX(b.price) AS winning
  FROM auction a JOIN bid b ON a.id = b.auction AND b.ts BETWEEN a.ts AND a.expires
  GROUP BY a.id, a.category
) won
GROUP BY category
