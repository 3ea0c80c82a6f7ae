"""A few rows whose metrics can be worked out by eye."""

TABLES = """
CREATE TABLE sales (id INT PRIMARY KEY, shop_id INT, item TEXT, amount INT, sold DATE);
CREATE TABLE shops (shop_id INT PRIMARY KEY, city TEXT, staff INT);
CREATE TABLE tags (item TEXT, rank INT, tag TEXT);
INSERT INTO sales VALUES (1, 1, 'mug', 10, '2025-01-05'), (2, 1, 'pan', 20, '2025-01-20'),
  (3, 2, 'mug', 40, '2025-02-03'), (4, 9, 'pot', 80, '2025-03-01');
INSERT INTO shops VALUES (1, 'Oslo', 3), (2, 'Rome', 5);
INSERT INTO tags VALUES ('mug', 2, 'china'), ('mug', 1, 'gift'), ('mug', 1, 'sale'), ('pan', 1, 'iron'),
  ('pan', 1, 'iron');
"""

TAKINGS = """
source: sales
joins:
  - {name: shop, source: shops, using: [shop_id]}
fields:
  - {name: item, expr: item}
  - {name: city, expr: shop.city}
  - {name: sold, expr: sold}
measures:
  - {name: total, expr: SUM(amount)}
  - {name: receipts, expr: COUNT(*)}
"""

BY_CITY = """
materialization:
  mode: fresh
  materialized_views:
    - {name: cities, type: aggregated, dimensions: [city], measures: [total]}
"""
