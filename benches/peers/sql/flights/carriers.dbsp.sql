-- For DuckDB: the view in the shape of dbsp's result, in which a day is a number.
SELECT carrier, COUNT(*) AS flights, AVG(delay) AS average_delay,
       min_by({delay: delay, flight: flight, day: day - DATE '1970-01-01'}, (-delay, flight, day), 3) AS worst
FROM flights GROUP BY carrier
