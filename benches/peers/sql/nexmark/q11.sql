-- The bids in each bidder's sessions, which end after ten quiet seconds.
SELECT bidder, COUNT(*) AS bids, window_start, window_end
FROM SESSION(bid, ts, INTERVAL '10 seconds', bidder)
GROUP BY bidder, window_start, window_end
