-- Each auction's ten highest bids, with their places.
SELECT *
FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC) AS place FROM bid) ranked
WHERE place <= 10
