"""Seeded queries whose answers are held against PostgreSQL's. test_generated.py runs them.

Every query is well typed, cannot fail, means the same in both dialects, and has one right answer. It uses nothing that
docs/sql.md lists as refused, apart from what only a view refuses.

`values` and `tables` make the data. `queries` makes a query from `sources`, `expressions`, `aggregates` and `windows`,
which find their columns in a `scope`. `checks` asks both servers, and `marks` shrinks a query that they disagree on.
"""
