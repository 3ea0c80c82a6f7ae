SELECT placed, COUNT(*) AS customers
FROM (
  SELECT c_custkey, COUNT(o_orderkey) AS placed
  FROM customer LEFT JOIN orders ON c_custkey = o_custkey AND o_comment NOT LIKE '%special%requests%'
  GROUP BY c_custkey
) counted
GROUP BY placed
