-- The auctions with the most bids in the last ten seconds, every two seconds.
WITH counts AS (
  SELECT auction, window_start, window_end, COUNT(*) AS bids
  FROM HOP(bid, ts, INTERVAL '2 seconds', INTERVAL '10 seconds')
  GROUP BY auction, window_start, window_end
)
SELECT c.auction, c.bids
FROM counts c JOIN (SELECT window_start, window_end, MAX(bids) AS most FROM counts GROUP BY window_start, window_end) m
  ON c.window_start = m.window_start AND c.window_end = m.window_end AND c.bids = m.most
