SELECT carrier, COUNT(*) AS flights, AVG(delay) AS average_delay,
       min_by({delay: delay, flight: flight, day: day}, (-delay, flight, day), 3) AS worst
FROM flights GROUP BY carrier
