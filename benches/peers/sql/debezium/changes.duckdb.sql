-- A flight's number decides its time of day.
CREATE VIEW changes AS
SELECT file_row_number AS place, _op = 'd' AS is_deleted, id, carrier, delay, flight,
       make_timestamptz(epoch_us(day) + flight % 1440 * 60000000::BIGINT) AS departs
FROM read_parquet($changes, file_row_number = true);

CREATE VIEW flights AS
FROM changes WHERE NOT is_deleted AND place IN (SELECT MAX(place) FROM changes GROUP BY id);
