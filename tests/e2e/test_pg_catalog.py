"""`pg_catalog` and `information_schema` as ordinary relations: PostgreSQL's answers, less what is not granted."""

import pytest

from catalogs import mentions, whole_catalog
from oracle import ask
from readers import NULL, Simple, new_user

pytest_plugins = "twins"

SHOP = """
CREATE SCHEMA sales
CREATE TYPE size AS ENUM ('small', 'large')
CREATE TABLE orders (id BIGINT PRIMARY KEY, shop TEXT NOT NULL, item VARCHAR(20) UNIQUE, amount DECIMAL(12,2),
  qty INT DEFAULT 1 CHECK (qty > 0), size size)
CREATE TABLE sales."Order Lines" (order_id BIGINT, "Line No" SMALLINT, note TEXT, PRIMARY KEY ("Line No", order_id))
CREATE INDEX by_shop ON orders (shop, qty)
CREATE VIEW dear AS SELECT id, shop FROM orders WHERE amount > 20
CREATE MATERIALIZED VIEW sales.shops AS SELECT shop, COUNT(*) AS orders FROM orders GROUP BY shop
COMMENT ON TABLE orders IS 'What was bought'
COMMENT ON COLUMN orders.shop IS 'Where'
"""
OURS = "('public', 'sales')"


@pytest.fixture
def shop(twins):
    twins.agree(SHOP)
    return twins


def test_the_catalog_is_queried_as_any_relation_is(shop):
    shop.agree(f"""
        CREATE TABLE wanted (name TEXT, weight INT)
        INSERT INTO wanted VALUES ('orders', 2), ('dear', 3), ('absent', 5)
        SELECT name, relkind, relnatts * weight AS n FROM wanted LEFT JOIN pg_class ON relname = name
        SELECT name FROM wanted WHERE NOT EXISTS (SELECT FROM information_schema.tables WHERE table_name = name)
        SELECT name, to_regclass(name) FROM wanted
        SELECT nspname, relkind, COUNT(*) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
          WHERE nspname IN {OURS} GROUP BY 1, 2 HAVING COUNT(*) > 0
        WITH own AS (SELECT oid, relname FROM pg_catalog.pg_class WHERE relnamespace = 'sales'::regnamespace)
          SELECT relname, string_agg(attname, ',' ORDER BY attnum), rank() OVER (ORDER BY relname)
          FROM own JOIN pg_attribute ON attrelid = own.oid WHERE attnum > 0 GROUP BY relname
        SELECT column_name, attnum FROM information_schema.columns
          JOIN pg_attribute ON attname = column_name AND attrelid = 'orders'::regclass WHERE table_name = 'dear'
        SELECT schemaname, tablename, hasindexes FROM pg_tables WHERE schemaname IN {OURS}
          UNION ALL SELECT schemaname, viewname, false FROM pg_views WHERE schemaname IN {OURS}
          UNION ALL SELECT schemaname, matviewname, hasindexes FROM pg_matviews
        CREATE TABLE copied AS SELECT relname::text AS name FROM pg_class WHERE relnamespace = 'sales'::regnamespace
        SELECT * FROM copied
        CREATE VIEW listed AS SELECT tablename::text FROM pg_tables WHERE schemaname = 'sales'
        CREATE TABLE sales.later (n INT)
        SELECT * FROM listed
        !SELECT absent FROM pg_class
        !SELECT * FROM pg_catalog.pg_absent
    """)


def test_names_are_cast_to_oids_and_back(shop):
    shop.agree("""
        SELECT 'orders'::regclass AS a, 'public.ORDERS'::regclass AS b, 'sales."Order Lines"'::regclass AS c
        SELECT 'pg_class'::regclass::oid AS a, 1259::regclass AS b, 'by_shop'::regclass::text AS c
        SELECT oid::regclass FROM pg_class WHERE relnamespace = 'sales'::regnamespace
        SELECT relname, relnamespace::regnamespace FROM pg_class WHERE oid IN ('dear'::regclass, 'by_shop'::regclass)
        SELECT 'int'::regtype AS a, 'int8'::regtype::oid AS b, 'varchar'::regtype AS c, 'text[]'::regtype AS d
        SELECT 'size'::regtype AS a, 1184::regtype AS b, 'double precision'::regtype::int AS c
        SELECT attname, atttypid::regtype FROM pg_attribute WHERE attrelid = 'orders'::regclass AND attnum > 0
        SELECT to_regclass('absent') AS a, to_regclass('no.such') AS b, to_regclass('shops') AS c
        SELECT to_regclass(NULL) AS a, to_regtype('absent') AS b, to_regnamespace('absent') AS c
        SELECT to_regtype('bool') AS a, to_regnamespace('sales') AS b, 4000000000::oid::regclass AS c
        !SELECT 'absent'::regclass
        !SELECT 'absent'::regtype
        !SELECT 'absent'::regnamespace
        SET search_path = sales
        SELECT 'public.orders'::regclass AS a, 'sales.shops'::regclass AS b, 'public.size'::regtype AS c
        SELECT relname, pg_table_is_visible(oid) FROM pg_class WHERE relname IN ('orders', 'shops')
    """)


def test_columns_have_postgresqls_spellings(twins):
    twins.agree("""
        CREATE TYPE size AS ENUM ('small', 'large')
        CREATE TABLE kinds (a BOOLEAN NOT NULL, b SMALLINT, c INT DEFAULT 7, d BIGINT, e REAL, f DOUBLE PRECISION,
          g DECIMAL(12,2), h TEXT, i VARCHAR(9), j BYTEA, k DATE, l TIME, m TIMESTAMP, n TIMESTAMPTZ, o INTERVAL,
          p JSONB, q UUID, r INT[], s TEXT[], t size, u TIMESTAMP(3), v INT GENERATED ALWAYS AS IDENTITY)
        SELECT column_name, ordinal_position, data_type, udt_schema, udt_name, is_nullable
          FROM information_schema.columns WHERE table_name = 'kinds'
        SELECT column_name, character_maximum_length, numeric_precision, numeric_precision_radix, numeric_scale,
          datetime_precision FROM information_schema.columns WHERE table_name = 'kinds'
        SELECT column_name, column_default, is_identity, identity_generation, is_generated, collation_name, domain_name
          FROM information_schema.columns WHERE table_name = 'kinds'
        SELECT attname, format_type(atttypid, atttypmod), atttypmod, attlen, attnotnull, atthasdef, attidentity,
          attisdropped FROM pg_attribute WHERE attrelid = 'kinds'::regclass AND attnum > 0
        SELECT DISTINCT typname, typtype, typcategory, typlen, typelem::regtype FROM pg_type t
          JOIN pg_attribute ON atttypid = t.oid WHERE attrelid = 'kinds'::regclass AND attnum > 0
        SELECT enumlabel FROM pg_enum WHERE enumtypid = 'size'::regtype ORDER BY enumsortorder
        SELECT adnum, pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = 'kinds'::regclass
    """)
    control, viewmill = (ask(db, "SELECT * FROM information_schema.columns LIMIT 0").names for db in twins.session())
    assert set(viewmill) == {*control, "full_data_type"}
    ours = "SELECT full_data_type FROM information_schema.columns WHERE table_name = 'kinds' AND column_name = %s"
    assert [twins.server.sql(ours, [name]) for name in "fg"] == [[("DOUBLE",)], [("DECIMAL(12,2)",)]]


def test_keys_indexes_and_dependencies(shop):
    shop.agree(f"""
        SELECT conname, contype, conrelid::regclass, conkey FROM pg_constraint WHERE connamespace::regnamespace::text
          IN {OURS}
        SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE contype IN ('p', 'u')
          AND conrelid IN ('orders'::regclass, 'sales."Order Lines"'::regclass)
        SELECT indexrelid::regclass, indisprimary, indisunique, indnatts, indkey FROM pg_index
          WHERE indrelid = 'orders'::regclass
        SELECT tablename, indexname, indexdef FROM pg_indexes WHERE schemaname IN {OURS}
        SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
          WHERE indexrelid = 'by_shop'::regclass
        SELECT constraint_name, constraint_type, column_name, ordinal_position FROM information_schema.table_constraints
          JOIN information_schema.key_column_usage k USING (constraint_schema, constraint_name)
          WHERE k.table_schema IN {OURS}
        SELECT DISTINCT ev_class::regclass FROM pg_depend JOIN pg_rewrite r ON r.oid = objid
          WHERE refobjid = 'orders'::regclass
    """)


def test_what_grafana_asks(shop):
    on_path = """quote_ident(table_schema) IN (
          SELECT CASE WHEN trim(s[i]) = '"$user"' THEN user ELSE trim(s[i]) END
          FROM generate_series(array_lower(string_to_array(current_setting('search_path'), ','), 1),
            array_upper(string_to_array(current_setting('search_path'), ','), 1)) AS i,
          string_to_array(current_setting('search_path'), ',') s)"""
    shop.agree(f"""
        SELECT current_setting('server_version_num')::int/100 AS version
        SELECT extversion FROM pg_extension WHERE extname = 'timescaledb'
        SELECT CASE WHEN {on_path} THEN quote_ident(table_name)
          ELSE quote_ident(table_schema) || '.' || quote_ident(table_name) END AS "table"
          FROM information_schema.tables WHERE quote_ident(table_schema) NOT IN ('information_schema', 'pg_catalog')
          AND table_name <> 'shops' ORDER BY CASE WHEN {on_path} THEN 0 ELSE 1 END, 1
        SELECT quote_ident(column_name) AS "column", data_type AS "type" FROM information_schema.columns
          WHERE CASE WHEN array_length(parse_ident('orders'), 1) = 2
          THEN quote_ident(table_schema) = (parse_ident('orders'))[1]
            AND quote_ident(table_name) = (parse_ident('orders'))[2]
          ELSE quote_ident(table_name) = 'orders' AND {on_path} END
    """)


def test_what_metabase_asks(shop):
    shop.agree(f"""
        SELECT n.nspname AS schema, c.relname AS name, d.description, NULLIF(stat.n_live_tup, 0) AS estimated_row_count,
          CASE c.relkind WHEN 'r' THEN 'TABLE' WHEN 'v' THEN 'VIEW' WHEN 'm' THEN 'MATERIALIZED VIEW' END AS type
          FROM pg_catalog.pg_class AS c INNER JOIN pg_catalog.pg_namespace AS n ON c.relnamespace = n.oid
          LEFT JOIN pg_catalog.pg_description AS d
            ON c.oid = d.objoid AND d.objsubid = 0 AND d.classoid = 'pg_class'::regclass
          LEFT JOIN pg_stat_user_tables AS stat ON n.nspname = stat.schemaname AND c.relname = stat.relname
          WHERE n.nspname !~ '^pg_' AND n.nspname <> 'information_schema' AND c.relkind IN ('r', 'p', 'v', 'f', 'm')
          ORDER BY type, schema, name
        SELECT c.column_name, c.udt_name, c.ordinal_position - 1 AS position, pk.column_name IS NOT NULL AS "pk?",
          COL_DESCRIPTION(CAST(CAST(FORMAT('%I.%I', CAST(c.table_schema AS TEXT), CAST(c.table_name AS TEXT))
            AS REGCLASS) AS OID), c.ordinal_position) AS comment,
          (column_default IS NULL OR LOWER(column_default) = 'null') AND is_nullable = 'NO' AS required
          FROM information_schema.columns AS c LEFT JOIN (
            SELECT tc.table_schema, tc.table_name, kc.column_name FROM information_schema.table_constraints AS tc
            JOIN information_schema.key_column_usage AS kc ON tc.constraint_name = kc.constraint_name
              AND tc.table_schema = kc.table_schema AND tc.table_name = kc.table_name
            WHERE tc.constraint_type = 'PRIMARY KEY') AS pk
          ON c.table_schema = pk.table_schema AND c.table_name = pk.table_name AND c.column_name = pk.column_name
          WHERE c.table_schema !~ '^information_schema|catalog_history|pg_' AND c.table_name <> 'shops'
        SELECT pa.attname, pt.typname, pa.attnum - 1 AS position, pn.nspname FROM pg_catalog.pg_class AS pc
          JOIN pg_catalog.pg_namespace AS pn ON pn.oid = pc.relnamespace
          JOIN pg_catalog.pg_attribute AS pa ON pa.attrelid = pc.oid
          JOIN pg_catalog.pg_type AS pt ON pt.oid = pa.atttypid WHERE pc.relkind = 'm' AND pa.attnum >= 1
        SELECT fk.attname AS fk, pk.attname AS pk FROM pg_constraint AS c
          JOIN pg_attribute AS fk ON c.conrelid = fk.attrelid JOIN pg_attribute AS pk ON c.confrelid = pk.attrelid
          WHERE c.contype = 'f'::char AND fk.attnum = ANY(c.conkey) AND pk.attnum = ANY(c.confkey)
        SELECT name, pg_catalog.pg_get_indexdef(index, position, FALSE) AS field FROM (
          SELECT ct.relname AS name, i.indexrelid AS index, (information_schema._pg_expandarray(i.indkey)).n AS position
          FROM pg_catalog.pg_class ct JOIN pg_catalog.pg_namespace n ON ct.relnamespace = n.oid
          JOIN pg_catalog.pg_index i ON ct.oid = i.indrelid
          WHERE pg_catalog.pg_get_expr(i.indpred, i.indrelid) IS NULL AND n.nspname IN {OURS}) AS tmp
          WHERE position = 1
        SELECT tablename, has_schema_privilege(current_user, schemaname, 'usage'),
          has_any_column_privilege(current_user, '"' || schemaname || '"."' || tablename || '"', 'select'),
          has_table_privilege(current_user, '"' || schemaname || '"."' || tablename || '"', 'delete')
          FROM pg_catalog.pg_tables WHERE schemaname IN {OURS}
        SELECT nspname, typname FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace
          WHERE t.oid IN (SELECT DISTINCT enumtypid FROM pg_enum e)
    """)


COMMENTS = """SELECT obj_description('orders'::regclass, 'pg_class') AS a, col_description('orders'::regclass, 2) AS b,
          obj_description('dear'::regclass) AS c, obj_description('sales.shops'::regclass, 'pg_class') AS d,
          obj_description('sales'::regnamespace, 'pg_namespace') AS e, obj_description('by_shop'::regclass) AS f,
          obj_description('size'::regtype, 'pg_type') AS g, col_description('sales.shops'::regclass, 2) AS h"""


def test_comments_are_transactional_and_durable(shop):
    shop.agree(f"""
        BEGIN
        COMMENT ON VIEW dear IS 'It''s dear: é'
        COMMENT ON MATERIALIZED VIEW sales.shops IS $$Two "kinds"$$
        COMMENT ON COLUMN sales.shops.orders IS 'How many'
        COMMENT ON SCHEMA sales IS 'A schema'
        COMMENT ON INDEX by_shop IS 'An index'
        COMMENT ON TYPE size IS 'A type'
        SAVEPOINT kept
        COMMENT ON TABLE orders IS 'Undone'
        {COMMENTS}
        b: {COMMENTS}
        ROLLBACK TO kept
        COMMIT
        -- restart
        {COMMENTS}
        COMMENT ON TABLE orders IS NULL
        COMMENT ON COLUMN orders.shop IS ''
        -- checkpoint
        -- restart
        {COMMENTS}
        !COMMENT ON TABLE absent IS 'x'
        !COMMENT ON COLUMN orders.absent IS 'x'
        !COMMENT ON SCHEMA absent IS 'x'
        !COMMENT ON TABLE dear IS 'x'
        !COMMENT ON VIEW orders IS 'x'
        DROP VIEW dear
        CREATE VIEW dear AS SELECT 1 AS n
        {COMMENTS}
    """)


def test_an_oid_outlasts_changes_and_restarts(shop):
    oids = f"SELECT oid FROM pg_class WHERE relnamespace::regnamespace::text IN {OURS} ORDER BY 1"
    before = shop.server.sql(oids)
    assert len(set(before)) == len(before) == 8
    shop.agree("""
        ALTER TABLE orders ADD COLUMN extra INT
        ALTER VIEW dear RENAME TO costly
        -- restart
    """)
    assert shop.server.sql(oids) == before


GRANTED = f"""
{new_user("ana")}
CREATE TABLE shown (id INT PRIMARY KEY, n INT);
CREATE VIEW sevens AS SELECT id FROM shown WHERE n = 7707;
CREATE MATERIALIZED VIEW eights AS SELECT id FROM shown WHERE n = 7707 + 1;
GRANT SELECT ON shown TO ana; GRANT SELECT ON sevens TO ana;
"""
HIDDEN = """
CREATE SCHEMA secret_schema;
CREATE TYPE secret_schema.secret_type AS ENUM ('secret_label');
CREATE FUNCTION secret_schema.secret_function(x INT) RETURNS INT RETURN x + 1;
CREATE TABLE secret_table (secret_key INT PRIMARY KEY, secret_column secret_schema.secret_type,
                           secret_text TEXT DEFAULT 'secret_default' CHECK (secret_text <> 'secret_check'));
CREATE INDEX secret_index ON secret_table (secret_text);
CREATE VIEW secret_view AS SELECT id AS secret_id FROM shown;
CREATE MATERIALIZED VIEW secret_schema.secret_total AS SELECT COUNT(*) FROM shown;
COMMENT ON TABLE secret_table IS 'secret_comment'; COMMENT ON COLUMN secret_table.secret_key IS 'secret_comment';
COMMENT ON SCHEMA secret_schema IS 'secret_comment'; COMMENT ON INDEX secret_index IS 'secret_comment';
COMMENT ON TYPE secret_schema.secret_type IS 'secret_comment';
"""
BY_OID = """
{}::oid::regclass; {}::oid::regtype; {}::oid::regnamespace; format_type({}, NULL); pg_get_viewdef({}::oid);
pg_get_viewdef({}::oid, true); pg_get_indexdef({}); pg_get_constraintdef({}); obj_description({});
obj_description({}, 'pg_class'); obj_description({}, 'pg_namespace'); obj_description({}, 'pg_type');
col_description({}, 1); has_table_privilege({}::oid, 'SELECT'); has_table_privilege('admin', {}::oid, 'SELECT');
has_schema_privilege({}::oid, 'USAGE'); has_any_column_privilege({}::oid, 'SELECT'); pg_table_is_visible({});
pg_type_is_visible({}); pg_relation_size({}); pg_total_relation_size({})
"""
BY_NAME = """
to_regclass('{}'); '{}'::regclass; to_regtype('{}'); '{}'::regtype; to_regnamespace('{}'); '{}'::regnamespace;
has_table_privilege('{}', 'SELECT'); has_table_privilege('admin', '{}', 'SELECT'); has_schema_privilege('{}', 'USAGE');
has_column_privilege('{}', 'secret_key', 'SELECT'); pg_get_viewdef('{}'); pg_get_serial_sequence('{}', 'secret_key')
"""


def test_hidden_things_change_nothing_in_the_catalog(serve):
    server = serve(GRANTED)
    ana = Simple(server, "ana")
    before = whole_catalog(ana)
    server.sql(HIDDEN)
    after = whole_catalog(ana)
    assert {name: set(rows) ^ set(before[name]) for name, rows in after.items() if rows != before[name]} == {}
    server.sql("GRANT SELECT (secret_key) ON secret_table TO ana")
    assert ana.column("SELECT attname FROM pg_attribute WHERE attrelid = 'secret_table'::regclass AND attnum > 0") == [
        "secret_key"
    ]
    assert mentions(ana, "secret_text") == []


def test_a_function_answers_for_a_hidden_thing_as_for_an_absent_one(serve):
    server = serve(GRANTED + HIDDEN)
    ana = Simple(server, "ana")
    oids = server.sql("""
        SELECT oid::bigint FROM pg_class WHERE relname LIKE 'secret%'
        UNION SELECT oid::bigint FROM pg_type WHERE typname LIKE '%secret_type'
        UNION SELECT oid::bigint FROM pg_namespace WHERE nspname LIKE 'secret%'
        UNION SELECT oid::bigint FROM pg_constraint WHERE conname LIKE 'secret%'""")
    assert len(oids) >= 8
    names = ["secret_table", "secret_view", "secret_index", "secret_schema"]
    names += ["secret_schema.secret_total", "secret_schema.secret_type"]

    def said(call, argument):
        return str(ask(ana.db, f"SELECT {call.format(argument)} AS answer")).replace(str(argument), "X")

    told = []
    for call in BY_OID.split(";"):
        absent = said(call, 2_000_000_001)
        told += [(call, answer, absent) for (oid,) in oids if (answer := said(call, oid)) != absent]
    for call in BY_NAME.split(";"):
        for name in names:
            answer, absent = said(call, name), said(call, name.replace("secret", "absent"))
            if answer != absent.replace("absent", "secret"):
                told.append((call, name, answer, absent))
    assert told == []


def test_a_definition_is_shown_only_to_admin_and_the_owner(serve):
    server = serve(GRANTED + "GRANT SELECT ON eights TO ana; GRANT CREATE ON SCHEMA public TO ana")
    ana, admin = Simple(server, "ana"), Simple(server, "admin")
    both = "SELECT pg_get_viewdef('sevens'::regclass) UNION ALL SELECT pg_get_viewdef('eights'::regclass)"
    assert ana.column(both) == [NULL, NULL]
    assert mentions(ana, "7707") == []
    assert ["7707" in text for text in admin.column(both)] == [True, True]
    ana("CREATE VIEW nines AS SELECT id FROM shown WHERE n = 9909")
    for session in (ana, admin):
        assert "9909" in session.column("SELECT definition FROM pg_views WHERE viewname = 'nines'")[0]


def test_privileges_are_reported_as_granted(serve):
    server = serve(GRANTED + "GRANT INSERT ON shown TO ana; CREATE SCHEMA mine; GRANT CREATE ON SCHEMA mine TO ana")
    asked = """SELECT has_table_privilege({0}'shown', 'SELECT'), has_table_privilege({0}'shown', 'insert'),
        has_table_privilege({0}'shown', 'DELETE'), has_table_privilege({0}'shown', 'DELETE, SELECT'),
        has_schema_privilege({0}'mine', 'CREATE'), has_schema_privilege({0}'public', 'CREATE')"""
    granted = (True, True, False, True, True, False)
    assert Simple(server, "ana").db.execute(asked.format("")).fetchone() == granted
    assert server.sql(asked.format("'ana', ")) == [granted]
    assert server.sql(asked.format("")) == [(True,) * 6]


def test_functions_of_roles_routines_and_the_database(shop):
    shop.agree("""
        CREATE FUNCTION doubled(INT) RETURNS INT RETURN $1 * 2
        SELECT pg_get_function_arguments(oid), pg_get_function_result(oid), pg_function_is_visible(oid)
          FROM pg_proc WHERE proname = 'doubled'
        SELECT has_database_privilege(current_database(), 'CONNECT'), pg_has_role(current_user, 'USAGE')
        SELECT to_regrole('absent'), to_regrole(current_user::TEXT)::TEXT = current_user AS is_own
        SELECT pg_encoding_to_char(6), pg_collation_is_visible(0), pg_get_triggerdef(0)
        SELECT pg_relation_is_publishable('dear'::regclass)
    """)
