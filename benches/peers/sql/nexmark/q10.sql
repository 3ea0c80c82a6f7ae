-- Bids with the day and minute that would name their folders. They are discarded, not written.
SELECT auction, bidder, price, ts, extra,
       CAST(ts AS DATE) AS bid_day, SUBSTRING(CAST(ts AS VARCHAR) FROM 12 FOR 5) AS bid_minute
FROM bid
