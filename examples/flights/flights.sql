-- Every flight that left New York in 2013, as changes: a row with _diff = 1 adds a flight.
CREATE TABLE flights WITH (connector = 'file', path = 'changes/1-flights.parquet', envelope = 'diff');

CREATE MATERIALIZED VIEW carriers AS
SELECT carrier, COUNT(*) AS flights, AVG(delay) AS average_delay,
       ARRAY_AGG(STRUCT(delay, flight, day) ORDER BY delay DESC LIMIT 3) AS worst
FROM flights GROUP BY carrier;

CREATE VIEW busiest AS
SELECT carrier, flights, ROUND(average_delay, 2) AS average_delay, FORMAT('%t', worst) AS worst
FROM carriers ORDER BY flights DESC LIMIT 5;

SELECT * FROM busiest;

-- The folder's second file retracts a third of the flights, with every carrier's three worst.
ALTER TABLE flights SET OPTIONS (path = 'changes');

SELECT * FROM busiest;
