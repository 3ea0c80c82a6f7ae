SELECT b.auction, b.price, b.bidder, b.ts, b.extra
FROM bid b JOIN (
  SELECT window_start, window_end, MAX(price) AS highest
  FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(ts), INTERVAL '10' SECOND))
  GROUP BY window_start, window_end
) w ON b.price = w.highest AND b.ts >= w.window_start AND b.ts < w.window_end
