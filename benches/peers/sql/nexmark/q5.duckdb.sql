SELECT auction, COUNT(*) AS bids
FROM (SELECT auction, epoch_ms(ts) // 2000 - back AS slide FROM bid, range(5) AS slides(back))
GROUP BY auction, slide
QUALIFY bids = MAX(bids) OVER (PARTITION BY slide)
