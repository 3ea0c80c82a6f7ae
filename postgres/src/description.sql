-- One row for each table that is asked for by its schema ($1) and its name ($2), with JSON of the form of
-- `Description`, or NULL if there is no such table. $3 is the publication.
WITH published AS MATERIALIZED (
  SELECT schemaname, tablename FROM pg_publication_tables WHERE pubname = $3
), keys AS NOT MATERIALIZED (
  SELECT i.indrelid, i.indexrelid, i.indisprimary, i.indisreplident, k.names
  FROM pg_index i, LATERAL (
    SELECT array_agg(a.attname ORDER BY part.place) AS names, bool_and(a.attnotnull) AS has_no_nulls
    FROM unnest(i.indkey::int2[]) WITH ORDINALITY AS part (number, place)
    JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = part.number
    WHERE part.place <= i.indnkeyatts
  ) k
  WHERE i.indisunique AND i.indisvalid AND i.indimmediate AND i.indpred IS NULL AND i.indexprs IS NULL
    AND k.has_no_nulls
)
SELECT (
  SELECT json_build_object(
    'oid', c.oid::int8,
    'kind', c.relkind,
    'has_heirs', c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
    'is_misreported', c.relkind = 'p' AND current_setting('server_version_num')::int < 150000,
    'is_owned', pg_has_role(c.relowner, 'USAGE'),
    'is_schema_usable', has_schema_privilege(n.oid, 'USAGE'),
    'hides_rows', row_security_active(c.oid),
    'primary_key', (SELECT oid::int8 FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'),
    'unique_keys', ARRAY(
      SELECT to_json(names) FROM keys WHERE indrelid = c.oid ORDER BY indisprimary DESC, indexrelid
    ),
    'attributes', ARRAY(
      SELECT json_build_object(
        'name', a.attname,
        'number', a.attnum,
        'type_oid', a.atttypid::int8,
        'type_modifier', a.atttypmod,
        'type_name', format_type(a.atttypid, a.atttypmod),
        'collation', nullif(a.attcollation, 0)::regcollation::text,
        'base_oid', base.oid::int8,
        'base_modifier', base.modifier,
        'dimensions', base.dimensions,
        'is_readable', has_column_privilege(c.oid, a.attnum, 'SELECT'),
        'version', a.xmin::text::int8,
        'spelling', CASE WHEN a.atttypid >= 16384 THEN (
          -- These are the types inside one that is not built in, at any depth.
          WITH RECURSIVE parts (oid) AS (
            SELECT a.atttypid
            UNION
            SELECT inside.oid FROM parts, LATERAL (
              SELECT unnest(ARRAY[typbasetype, typelem] || ARRAY(
                SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
              ))
              FROM pg_type WHERE oid = parts.oid
              UNION ALL
              SELECT rngsubtype FROM pg_range WHERE parts.oid IN (rngtypid, rngmultitypid)
            ) AS inside (oid)
            WHERE inside.oid >= 16384
          )
          SELECT encode(sha256(convert_to(string_agg(detail, ' ' ORDER BY detail), getdatabaseencoding())), 'hex')
          FROM parts, LATERAL (
            -- With xmin, a label that was renamed and renamed back shows too.
            SELECT concat_ws(':', oid, xmin, enumlabel) FROM pg_enum WHERE enumtypid = parts.oid
            UNION ALL
            SELECT concat_ws(':', attrelid, attnum, atttypid)
            FROM pg_type t JOIN pg_attribute ON attrelid = t.typrelid AND attnum > 0
            WHERE t.oid = parts.oid
          ) AS details (detail)
        ) END,
        'is_virtual', a.attgenerated = 'v',
        'expression', pg_get_expr(d.adbin, d.adrelid),
        'inputs', ARRAY(
          SELECT DISTINCT found[1]::int2 FROM regexp_matches(d.adbin::text, ':varattno (-?[0-9]+)', 'g') AS found
        )
      )
      FROM pg_attribute a
      LEFT JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum AND a.attgenerated <> ''
      CROSS JOIN LATERAL (
        -- Each step goes from a domain to its base type, or from an array to its element.
        WITH RECURSIVE steps (oid, modifier, dimensions, depth) AS (
          SELECT a.atttypid, a.atttypmod, 0, 0
          UNION ALL
          SELECT CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
                 CASE t.typtype WHEN 'd' THEN t.typtypmod ELSE steps.modifier END,
                 steps.dimensions + (t.typtype <> 'd')::int,
                 steps.depth + 1
          FROM steps, LATERAL (SELECT * FROM pg_type WHERE oid = steps.oid OFFSET 0) t
          WHERE t.typtype = 'd' OR t.typinput = 'array_in'::regproc AND t.typdelim = ','
        )
        SELECT * FROM steps ORDER BY depth DESC LIMIT 1
      ) base
      WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
      ORDER BY a.attnum
    ),
    'leaves', ARRAY(
      -- pg_partition_tree would wait for a lock on each partition.
      WITH RECURSIVE tree (oid, attached, branch) AS (
        SELECT c.oid, 0::int8, 0::int8
        UNION ALL
        SELECT i.inhrelid, i.xmin::text::int8, tree.branch + tree.attached
        FROM tree JOIN pg_inherits i ON i.inhparent = tree.oid
        WHERE c.relkind = 'p'
      )
      SELECT json_build_object(
        'oid', leaf.oid::int8,
        'table', json_build_object(
          'schema', (SELECT nspname FROM pg_namespace WHERE oid = leaf.relnamespace),
          'name', leaf.relname
        ),
        'file', leaf.relfilenode::int8,
        'attached', tree.attached,
        'branch', tree.branch,
        'own_generated', ARRAY(
          SELECT a.attname
          FROM pg_attribute a
          JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum
          JOIN pg_attribute own ON own.attrelid = leaf.oid AND own.attname = a.attname
          JOIN pg_attrdef own_d ON own_d.adrelid = leaf.oid AND own_d.adnum = own.attnum
          WHERE leaf.oid <> c.oid AND a.attrelid = c.oid AND a.attgenerated <> ''
            AND pg_get_expr(own_d.adbin, leaf.oid) <> pg_get_expr(d.adbin, c.oid)
        ),
        'created', (SELECT xmin::text::int8 FROM pg_type WHERE oid = leaf.reltype),
        'is_logged', leaf.relkind = 'r' AND leaf.relpersistence = 'p',
        'logs_whole_rows', leaf.relreplident = 'f',
        'identity', coalesce((
          SELECT names FROM keys
          WHERE indrelid = leaf.oid
            AND (leaf.relreplident = 'd' AND indisprimary OR leaf.relreplident = 'i' AND indisreplident)
        ), '{}')
      )
      FROM tree, LATERAL (SELECT * FROM pg_class WHERE oid = tree.oid OFFSET 0) leaf
      WHERE leaf.relkind <> 'p'
      ORDER BY leaf.oid
    ),
    'membership', (
      SELECT concat_ws(' ', p.oid, p.xmin, r.oid)
      FROM pg_publication p
      LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = c.oid
      WHERE p.pubname = $3 AND (n.nspname, c.relname) IN (TABLE published)
    ),
    'is_filtered', EXISTS (
      SELECT FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
      -- Version 14 has neither column.
      WHERE p.pubname = $3 AND r.prrelid = c.oid
        AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL
    )
  )::text
  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE n.nspname = asked.schema::name AND c.relname = asked.name::name
)
FROM unnest($1, $2) WITH ORDINALITY AS asked (schema, name, place)
ORDER BY asked.place
