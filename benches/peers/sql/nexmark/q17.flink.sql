-- Flink's average of integers would be truncated.
SELECT auction, CAST(ts AS DATE) AS bid_day,
       COUNT(*) AS bids,
       COUNT(*) FILTER (WHERE price < 10000) AS low_bids,
       COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_bids,
       COUNT(*) FILTER (WHERE price >= 1000000) AS high_bids,
       MIN(price) AS lowest, MAX(price) AS highest, AVG(CAST(price AS DOUBLE)) AS average, SUM(price) AS total
FROM bid
GROUP BY auction, CAST(ts AS DATE)
