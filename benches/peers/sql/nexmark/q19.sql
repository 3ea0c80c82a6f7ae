-- Each auction's ten highest bids, with their places. The time settles ties.
SELECT *
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC, ts) AS place FROM bid) ranked
WHERE place <= 10
