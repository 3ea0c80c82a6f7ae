-- Bids with a label from a small table. Flink's files have no look-up join, so both engines keep both inputs.
SELECT b.auction, b.bidder, b.price, b.ts, s.label
FROM bid b JOIN side s ON b.auction % 10000 = s.id
