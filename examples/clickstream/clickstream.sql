-- A click may arrive up to 10 seconds out of order. The table stores none.
CREATE TABLE clicks (who TEXT, page TEXT, ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL '10 seconds')
WITH (connector = 'file', path = 'clicks.csv', retain = false);

-- A minute's row appears once, when the watermark reaches its end, and is forgotten five minutes later.
CREATE MATERIALIZED VIEW minutes OPTIONS (retain = INTERVAL '5 minutes') AS
SELECT window_start AS minute, page, COUNT(*) AS clicks, COUNT(DISTINCT who) AS visitors
FROM TUMBLE(clicks, ts, INTERVAL '1 minute')
GROUP BY window_start, page
EMIT ON WINDOW CLOSE;

-- A session ends after 30 seconds with no click.
CREATE MATERIALIZED VIEW sessions OPTIONS (retain = INTERVAL '5 minutes') AS
SELECT who, window_start AS started, window_end AS ended, COUNT(*) AS clicks,
       STRING_AGG(page, ' ' ORDER BY ts) AS path
FROM SESSION(clicks, ts, INTERVAL '30 seconds', who)
GROUP BY who, window_start, window_end
EMIT ON WINDOW CLOSE;

-- How far the sessions that ended in each minute got, with the steps in order. The watermark passes through `sessions`.
CREATE MATERIALIZED VIEW funnel OPTIONS (retain = INTERVAL '5 minutes') AS
SELECT window_start AS minute, COUNT(*) AS sessions,
       COUNTIF(path LIKE '%product%') AS viewed,
       COUNTIF(path LIKE '%product%cart%') AS carted,
       COUNTIF(path LIKE '%product%cart%checkout%') AS bought
FROM TUMBLE(sessions, ended, INTERVAL '1 minute')
GROUP BY window_start
EMIT ON WINDOW CLOSE;

-- Forgetting retracts nothing, so these keep the whole history.
CREATE SINK minutes_out FROM minutes WITH (connector = 'file', path = 'out/minutes', envelope = 'append');
CREATE SINK sessions_out FROM sessions WITH (connector = 'file', path = 'out/sessions', envelope = 'append');
CREATE SINK funnel_out FROM funnel WITH (connector = 'file', path = 'out/funnel', envelope = 'append');

SELECT * FROM minutes ORDER BY minute DESC, page LIMIT 5;
SELECT * FROM sessions ORDER BY ended DESC, who LIMIT 5;
SELECT * FROM funnel ORDER BY minute;
