-- A query waits for the sources, so every row is in before the first retraction.
SELECT 1 AS loaded WHERE false;
