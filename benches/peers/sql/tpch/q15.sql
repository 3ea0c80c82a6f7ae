WITH earned AS (
  SELECT l_suppkey, SUM(l_extendedprice * (1 - l_discount)) AS revenue
  FROM lineitem
  WHERE l_shipdate >= DATE '1996-01-01' AND l_shipdate < DATE '1996-04-01'
  GROUP BY l_suppkey
)
SELECT s_suppkey, s_name, s_address, s_phone, revenue
FROM supplier, earned
WHERE s_suppkey = l_suppkey AND revenue = (SELECT MAX(revenue) FROM earned)
