-- The keys and values that Debezium sends for PostgreSQL under REPLICA IDENTITY FULL, with schemas disabled.
-- Each change is a transaction of its own, a millisecond after the one before.
WITH images AS (
  SELECT place, id, 1740816000000 + place AS ms, 26547216 + 200 * place AS lsn,
         CASE WHEN NOT is_deleted THEN {
           id: id, carrier: carrier, delay: delay, flight: flight,
           departs: strftime(make_timestamp(epoch_us(departs)), '%Y-%m-%dT%H:%M:%S.%fZ')
         } END AS new_row
  FROM changes
), pairs AS (
  SELECT *, LAG(new_row) OVER (PARTITION BY id ORDER BY place) AS old_row FROM images
)
SELECT to_json({id: id}) AS key,
       to_json({
         before: old_row,
         after: new_row,
         source: {
           version: '3.7.1.Final', connector: 'postgresql', name: 'airline', ts_ms: ms, snapshot: NULL, db: 'airline',
           sequence: format('["{}","{}"]', lsn, lsn), ts_us: ms * 1000, ts_ns: ms * 1000000, schema: 'public',
           'table': 'flights', txId: 1000 + place, lsn: lsn, xmin: NULL, origin: NULL, origin_lsn: NULL
         },
         transaction: NULL,
         op: CASE WHEN new_row IS NULL THEN 'd' WHEN old_row IS NULL THEN 'c' ELSE 'u' END,
         ts_ms: ms + 5, ts_us: (ms + 5) * 1000, ts_ns: (ms + 5) * 1000000
       }) AS value,
       new_row IS NULL AS is_deleted
FROM pairs ORDER BY place
