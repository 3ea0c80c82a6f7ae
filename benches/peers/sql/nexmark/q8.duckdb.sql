SELECT p.id, p.name, time_bucket(INTERVAL '10 seconds', p.ts) AS window_start
FROM person p SEMI JOIN auction a ON p.id = a.seller AND epoch_ms(p.ts) // 10000 = epoch_ms(a.ts) // 10000
