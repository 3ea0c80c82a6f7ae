SELECT carrier, COUNT(*) AS flights, SUM(delay) AS total_delay, MAX(departs) AS last_departure
FROM flights GROUP BY carrier
