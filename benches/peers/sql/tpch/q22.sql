WITH nearby AS (
  SELECT c_custkey, c_acctbal, SUBSTRING(c_phone FROM 1 FOR 2) AS country FROM customer
  WHERE SUBSTRING(c_phone FROM 1 FOR 2) IN ('13', '31', '23', '29', '30', '18', '17')
)
SELECT country, COUNT(*) AS customers, SUM(c_acctbal) AS balance
FROM nearby
WHERE c_acctbal > (SELECT AVG(c_acctbal) FROM nearby WHERE c_acctbal > 0.00)
  AND NOT EXISTS (SELECT 1 FROM orders WHERE o_custkey = c_custkey)
GROUP BY country
