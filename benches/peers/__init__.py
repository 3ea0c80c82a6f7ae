"""Measures Viewmill beside dbsp, Flink and DuckDB, and checks that their results are equal."""
