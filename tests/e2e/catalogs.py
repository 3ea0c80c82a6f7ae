"""All that the catalog tells one session."""

from readers import Rows, Simple

PG_CATALOG = """
pg_attrdef pg_attribute pg_class pg_constraint pg_depend pg_description pg_enum pg_index pg_indexes pg_matviews
pg_namespace pg_proc pg_rewrite pg_roles pg_stat_user_tables pg_tables pg_type pg_views
"""
INFORMATION_SCHEMA = "columns key_column_usage materialized_views schemata sinks sources table_constraints tables views"
OWN_LIST = """
SELECT nspname || '.' || relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE nspname IN ('pg_catalog', 'information_schema') AND relkind IN ('r', 'v')
"""


def catalog_relations(session: Simple) -> list[str]:
    """Those that tools need, and any others that the catalog lists, but for the one that shows running statements."""
    needed = {f"pg_catalog.{name}" for name in PG_CATALOG.split()}
    needed |= {f"information_schema.{name}" for name in INFORMATION_SCHEMA.split()}
    return sorted((needed | set(session.column(OWN_LIST))) - {"pg_catalog.pg_stat_activity"})


def whole_catalog(session: Simple) -> dict[str, Rows]:
    return {relation: session(f"SELECT * FROM {relation}") for relation in catalog_relations(session)}


def mentions(session: Simple, word: str) -> list[tuple[str, tuple[str, ...]]]:
    """Each row of the catalog that holds the word, after its relation."""
    return [(name, row) for name, rows in whole_catalog(session).items() for row in rows if word in " ".join(row)]
