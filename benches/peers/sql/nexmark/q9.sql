-- Each auction with its winning bid.
SELECT id, item, description, initial_bid, reserve, ts, expires, seller, category, extra, bidder, price, bid_ts, bid_extra
FROM (
  SELECT a.*, b.bidder, b.price, b.ts AS bid_ts, b.extra AS bid_extra,
         ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.ts) AS place
  FROM auction a JOIN bid b ON a.id = b.auction AND b.ts BETWEEN a.ts AND a.expires
) ranked
WHERE place <= 1
