//! The tables of `pg_catalog`, made from the engine's catalog when a query first reads them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use viewmill_change::Result;
use viewmill_engine::Object;
use viewmill_sql::{DEFAULT_CATALOG, Kind};

use super::from::Relation;
use super::value::Value;
use crate::ADMIN;
use crate::pg::connection::Connection;
use crate::pg::types::{BASES, Base, Type, modifier};

const CATALOG_OID: i64 = 11;
const ADMIN_OID: i64 = 10;
const HEAP_OID: i64 = 2;
const BTREE_OID: i64 = 403;
const FIRST_OID: i64 = 16_384;

const FILLED: [&str; 17] = [
    "pg_am",
    "pg_attrdef",
    "pg_attribute",
    "pg_class",
    "pg_constraint",
    "pg_cursors",
    "pg_database",
    "pg_get_keywords",
    "pg_index",
    "pg_matviews",
    "pg_namespace",
    "pg_roles",
    "pg_settings",
    "pg_tables",
    "pg_type",
    "pg_user",
    "pg_views",
];
/// Things that Viewmill has none of. Any column may be asked of them.
const EMPTY: [&str; 28] = [
    "pg_auth_members",
    "pg_collation",
    "pg_depend",
    "pg_description",
    "pg_enum",
    "pg_event_trigger",
    "pg_extension",
    "pg_foreign_server",
    "pg_foreign_table",
    "pg_inherits",
    "pg_language",
    "pg_opclass",
    "pg_operator",
    "pg_partitioned_table",
    "pg_policy",
    "pg_proc",
    "pg_publication",
    "pg_publication_namespace",
    "pg_publication_rel",
    "pg_range",
    "pg_rewrite",
    "pg_sequence",
    "pg_shdescription",
    "pg_statistic_ext",
    "pg_subscription",
    "pg_tablespace",
    "pg_timezone_names",
    "pg_trigger",
];

pub(super) fn exists(name: &str) -> bool {
    FILLED.contains(&name) || EMPTY.contains(&name)
}

/// A relation, or the index of a table's primary key.
pub(super) struct Class {
    pub oid: i64,
    pub name: String,
    pub schema: String,
    pub kind: &'static str,
    pub object: Rc<Object>,
}

pub(super) struct Snapshot {
    pub classes: Vec<Class>,
    pub schema: String,
    schemas: Vec<String>,
    database: String,
    cursors: Vec<String>,
    settings: Vec<(&'static str, String)>,
    made: RefCell<HashMap<String, Relation>>,
}

/// A schema of another catalog has that in its name.
fn schema_name(catalog: &str, schema: &str) -> String {
    if catalog == DEFAULT_CATALOG { schema.into() } else { format!("{catalog}.{schema}") }
}

/// A table with a row for each item. `varying` gives the values of the `names`; the `constants` follow,
/// written `name=value`, where no value is NULL.
fn table<T, const N: usize>(
    items: impl IntoIterator<Item = T>,
    names: &str,
    varying: impl Fn(T) -> [Value; N],
    constants: &str,
) -> Relation {
    let constants = Vec::from_iter(
        constants
            .split_whitespace()
            .map(|constant| constant.split_once('=').unzip())
            .zip(constants.split_whitespace()),
    );
    let value = |text: &str| {
        text.parse::<i64>()
            .map(Value::from)
            .or(text.parse::<bool>().map(Value::from))
            .unwrap_or_else(|_| text.into())
    };
    let fixed =
        Vec::from_iter(constants.iter().map(|((_, text), _)| text.map_or(Value::Null, value)));
    let names = names
        .split_whitespace()
        .chain(constants.iter().map(|((name, _), whole)| name.unwrap_or(whole)));
    Relation {
        columns: names.map(|name| (String::new(), name.into())).collect(),
        rows: items
            .into_iter()
            .map(|item| varying(item).into_iter().chain(fixed.clone()).collect())
            .collect(),
        open: Vec::new(),
    }
}

impl Snapshot {
    pub fn new(connection: &Connection) -> Result<Self> {
        let ((schemas, objects), mut classes) =
            (connection.context.service.catalog(&connection.client)?, Vec::new());
        for object in objects.into_iter().filter(|object| object.kind != Kind::Sink).map(Rc::new) {
            let (oid, schema) = (
                FIRST_OID + 2 * object.id as i64,
                schema_name(&object.name.catalog, &object.name.schema),
            );
            let kind = match object.kind {
                Kind::Table => "r",
                Kind::View => "v",
                _ => "m",
            };
            classes.push(Class {
                oid,
                name: object.name.name.clone(),
                schema: schema.clone(),
                kind,
                object: object.clone(),
            });
            if kind == "r" && !object.key.is_empty() {
                classes.push(Class {
                    oid: oid + 1,
                    name: format!("{}_pkey", object.name.name),
                    schema,
                    kind: "i",
                    object,
                });
            }
        }
        classes.sort_by_key(|class| class.oid);
        let (client, current) = (&connection.client, connection.client.schema());
        let settings = [
            "max_index_keys",
            "max_identifier_length",
            "server_version",
            "server_version_num",
            "search_path",
            "statement_timeout",
        ];
        Ok(Self {
            classes,
            schema: schema_name(&current.0, &current.1),
            schemas: schemas.iter().map(|(catalog, schema)| schema_name(catalog, schema)).collect(),
            database: connection.database.clone(),
            cursors: connection.portals.keys().cloned().collect(),
            settings: settings
                .into_iter()
                .filter_map(|name| Some((name, client.setting(name).ok()?)))
                .collect(),
            made: RefCell::default(),
        })
    }

    pub fn class(&self, oid: i64) -> Option<&Class> {
        self.classes.binary_search_by_key(&oid, |class| class.oid).ok().map(|at| &self.classes[at])
    }

    /// Each schema and its number.
    pub fn namespaces(&self) -> impl Iterator<Item = (i64, &str)> {
        [(CATALOG_OID, "pg_catalog")]
            .into_iter()
            .chain((FIRST_OID / 2..).zip(self.schemas.iter().map(String::as_str)))
    }

    pub fn get(&self, name: &str) -> Option<Relation> {
        let mut made = self.made.borrow_mut();
        if !made.contains_key(name) {
            made.insert(name.into(), self.make(name)?);
        }
        made.get(name).cloned()
    }

    fn make(&self, name: &str) -> Option<Relation> {
        let namespace = |class: &Class| {
            self.namespaces().find(|(_, name)| *name == class.schema).map(|(oid, _)| oid).into()
        };
        let of_kind =
            |kind: &'static str| self.classes.iter().filter(move |class| class.kind == kind);
        let key = |class: &Class| {
            Value::Array(class.object.key.iter().map(|&at| Value::Int(at as i64 + 1)).collect())
        };
        let attributes = self.classes.iter().flat_map(|class| {
            let places = if class.kind == "i" {
                class.object.key.clone()
            } else {
                Vec::from_iter(0..class.object.columns.len())
            };
            places
                .into_iter()
                .zip(1i64..)
                .map(move |(at, number)| (class, &class.object.columns[at], number))
        });
        let named = |class: &Class| {
            [
                class.schema.clone().into(),
                class.name.clone().into(),
                ADMIN.into(),
                class.object.sql.clone().into(),
            ]
        };
        Some(match name {
            "pg_namespace" => table(
                self.namespaces(),
                "oid nspname",
                |(oid, name)| [oid.into(), name.into()],
                "nspowner=10 nspacl",
            ),
            "pg_class" => table(
                &self.classes,
                "oid relname relnamespace relkind relam relhasindex relnatts",
                |class| {
                    let method = [("v", 0), ("i", BTREE_OID)]
                        .into_iter()
                        .find(|(kind, _)| *kind == class.kind)
                        .map_or(HEAP_OID, |(_, oid)| oid);
                    let has_index = class.kind == "r" && !class.object.key.is_empty();
                    [
                        class.oid.into(),
                        class.name.clone().into(),
                        namespace(class),
                        class.kind.into(),
                        method.into(),
                        has_index.into(),
                        (class.object.columns.len() as i64).into(),
                    ]
                },
                "relowner=10 relpersistence=p relchecks=0 relhasrules=false relhastriggers=false relrowsecurity=false relforcerowsecurity=false relispartition=false \
                 relhassubclass=false relispopulated=true reltablespace=0 reltype=0 reloftype=0 reltoastrelid=0 relreplident=d reltuples=-1 relpages=0 reloptions relacl relpartbound",
            ),
            "pg_attribute" => table(
                attributes,
                "attrelid attname attnum atttypid attlen atttypmod attnotnull atthasdef attndims",
                |(class, definition, number)| {
                    let (column, mut pg) =
                        (&definition.column, Type::of(&definition.column.data_type));
                    pg.base = if column.max_chars.is_some() { Base::Varchar } else { pg.base };
                    let [oid, size, modifier, dimensions] = [
                        pg.oid().into(),
                        pg.size().into(),
                        modifier(&column.data_type, column.max_chars).into(),
                        pg.is_array.into(),
                    ]
                    .map(Value::Int);
                    [
                        class.oid.into(),
                        column.name.clone().into(),
                        number.into(),
                        oid,
                        size,
                        modifier,
                        column.not_null.into(),
                        definition.default.is_some().into(),
                        dimensions,
                    ]
                },
                "attisdropped=false attidentity= attgenerated= attcollation=0 attstorage=p attcompression= attstattarget=-1 attislocal=true attinhcount=0 attacl attoptions attfdwoptions",
            ),
            "pg_attrdef" => table(
                attributes.filter_map(|(class, definition, number)| {
                    Some((class.oid, number, definition.default.as_ref()?.to_string()))
                }),
                "adrelid adnum adbin",
                |(oid, number, text)| [oid.into(), number.into(), text.into()],
                "oid=0",
            ),
            "pg_index" => table(
                of_kind("i"),
                "indexrelid indrelid indkey indnatts indnkeyatts indoption",
                |class| {
                    let count = class.object.key.len();
                    [
                        class.oid.into(),
                        (class.oid - 1).into(),
                        key(class),
                        (count as i64).into(),
                        (count as i64).into(),
                        Value::Array(vec![Value::Int(0); count]),
                    ]
                },
                "indisunique=true indisprimary=true indisvalid=true indisready=true indimmediate=true indisexclusion=false indisclustered=false indisreplident=false \
                 indnullsnotdistinct=false indpred indexprs indclass indcollation",
            ),
            "pg_constraint" => table(
                of_kind("i"),
                "oid conindid conrelid conname connamespace conkey",
                |class| {
                    [
                        class.oid.into(),
                        class.oid.into(),
                        (class.oid - 1).into(),
                        class.name.clone().into(),
                        namespace(class),
                        key(class),
                    ]
                },
                "contype=p condeferrable=false condeferred=false convalidated=true conislocal=true connoinherit=true conperiod=false conparentid=0 contypid=0 confrelid=0 \
                 confupdtype confdeltype confmatchtype confkey conbin",
            ),
            "pg_type" => table(
                BASES.into_iter().flat_map(|base| [(base, false), (base, true)]),
                "oid typname typlen typelem typarray typinput typcategory",
                |((_, own, array, size, name, _), is_array)| match is_array {
                    false => [
                        Value::Int(own.into()),
                        name.into(),
                        Value::Int(size.into()),
                        Value::Int(0),
                        Value::Int(array.into()),
                        format!("{name}in").into(),
                        "U".into(),
                    ],
                    true => [
                        Value::Int(array.into()),
                        format!("_{name}").into(),
                        Value::Int(-1),
                        Value::Int(own.into()),
                        Value::Int(0),
                        "array_in".into(),
                        "A".into(),
                    ],
                },
                "typnamespace=11 typowner=10 typtype=b typdelim=, typrelid=0 typbasetype=0 typtypmod=-1 typndims=0 typnotnull=false typisdefined=true typcollation=0 typdefault typacl",
            ),
            "pg_am" => table(
                [(HEAP_OID, "heap", "t"), (BTREE_OID, "btree", "i")],
                "oid amname amtype",
                |(oid, name, kind)| [oid.into(), name.into(), kind.into()],
                "",
            ),
            "pg_database" => table(
                [&self.database],
                "datname",
                |name| [name.clone().into()],
                "oid=1 datdba=10 encoding=6 datcollate=C datctype=C datlocprovider=c datallowconn=true datistemplate=false daticulocale datacl",
            ),
            "pg_roles" => table(
                [ADMIN],
                "oid rolname",
                |name| [ADMIN_OID.into(), name.into()],
                "rolsuper=true rolinherit=true rolcreaterole=false rolcreatedb=true rolcanlogin=true rolreplication=false rolbypassrls=true rolconnlimit=-1 rolvaliduntil",
            ),
            "pg_user" => table(
                [ADMIN],
                "usesysid usename",
                |name| [ADMIN_OID.into(), name.into()],
                "usesuper=true",
            ),
            "pg_settings" => table(
                &self.settings,
                "name setting",
                |(name, value)| [(*name).into(), value.clone().into()],
                "",
            ),
            "pg_cursors" => table(&self.cursors, "name", |name| [name.clone().into()], ""),
            "pg_tables" => table(
                of_kind("r"),
                "schemaname tablename tableowner definition",
                named,
                "tablespace",
            ),
            "pg_views" => {
                table(of_kind("v"), "schemaname viewname viewowner definition", named, "")
            }
            "pg_matviews" => table(
                of_kind("m"),
                "schemaname matviewname matviewowner definition",
                named,
                "ispopulated=true",
            ),
            "pg_get_keywords" => {
                table(["qualify", "sink", "subscribe"], "word", |word| [word.into()], "")
            }
            _ => exists(name)
                .then(|| Relation { open: vec![String::new()], ..Relation::default() })?,
        })
    }
}
