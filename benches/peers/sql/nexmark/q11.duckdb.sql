SELECT bidder, COUNT(*) AS bids, MIN(ts) AS window_start, MAX(ts) + INTERVAL '10 seconds' AS window_end
FROM (
  SELECT bidder, ts, SUM(opens) OVER (PARTITION BY bidder ORDER BY ts RANGE UNBOUNDED PRECEDING) AS visit
  FROM (
    SELECT bidder, ts,
           CASE WHEN ts < LAG(ts) OVER (PARTITION BY bidder ORDER BY ts) + INTERVAL '10 seconds' THEN 0 ELSE 1 END AS opens
    FROM bid
  ) marked
) numbered
GROUP BY bidder, visit
