SELECT carrier, COUNT(*) AS flights, AVG(delay) AS average_delay,
       ARRAY_AGG(STRUCT(delay, flight, day) ORDER BY delay DESC LIMIT 3) AS worst
FROM flights GROUP BY carrier
