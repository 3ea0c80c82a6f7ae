-- At each sale, the average price of its seller's last ten. The auction's id orders the sales of one time.
SELECT seller,
       AVG(price) OVER (PARTITION BY seller ORDER BY ts, id ROWS BETWEEN 9 PRECEDING AND CURRENT ROW) AS average
FROM (
  SELECT a.id, a.seller, b.price, b.ts, ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.ts) AS place
  FROM auction a JOIN bid b ON a.id = b.auction AND b.ts BETWEEN a.ts AND a.expires
) ranked
WHERE place <= 1
