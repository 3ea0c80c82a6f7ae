CREATE TABLE scores (game TEXT NOT NULL, player TEXT NOT NULL, points INTEGER NOT NULL);

-- The ten best players of each game. A page subscribes to one game's rows.
CREATE MATERIALIZED VIEW leaders AS
SELECT game, player, SUM(points) AS total
FROM scores
GROUP BY game, player
QUALIFY ROW_NUMBER() OVER (PARTITION BY game ORDER BY SUM(points) DESC, player) <= 10;

INSERT INTO scores VALUES
  ('darts', 'Ana', 180), ('darts', 'Bo', 140), ('darts', 'Cy', 95),
  ('bowling', 'Cy', 212), ('bowling', 'Dee', 187);
