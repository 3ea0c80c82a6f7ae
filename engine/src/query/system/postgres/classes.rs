//! Relations, indexes, columns and constraints as PostgreSQL has them. Hidden columns have no numbers.

use viewmill_catalog::{Entry, name_in, schema_of};
use viewmill_change::RelationId;
use viewmill_plan::catalog::identifier;
use viewmill_sql::postgres::{Type, modifier};
use viewmill_sql::{Check, ColumnDefinition, Kind, Name, Path, Script, Statement};

use super::kinds::Enums;
use super::objects::{OIDS_OF_ENTRY, entry_at, oid_of, spelt};
use crate::query::Reader;

/// Which of an entry's numbers its primary key's index has, its constraint or rule, and its first `CHECK`.
const KEY_PART: i64 = 1;
pub(super) const RULE_PART: i64 = 2;
const FIRST_CHECK_PART: i64 = 4;

/// A table, a view or an index that the reader may know of.
pub(in crate::query) struct Class<'a> {
    pub oid: i64,
    pub name: Name,
    /// The relation that it is, or that it is an index of.
    pub id: RelationId,
    pub entry: &'a Entry,
    /// The places of the relation's columns that are listed.
    listed: Vec<usize>,
    pub index: Option<Index>,
    /// The reader is shown its definition.
    is_owned: bool,
}

pub(in crate::query) struct Index {
    /// The numbers of its columns in its relation.
    pub numbers: Vec<i64>,
    pub is_unique: bool,
    pub is_primary: bool,
    is_constraint: bool,
}

pub(in crate::query) struct Attribute<'a> {
    pub class: i64,
    pub number: i64,
    pub table: &'a Entry,
    pub definition: &'a ColumnDefinition,
}

pub(in crate::query) struct Constraint {
    pub oid: i64,
    pub name: String,
    /// `p`, `u` or `c`.
    pub kind: &'static str,
    pub index: i64,
    pub numbers: Vec<i64>,
    pub text: String,
}

impl<'a> Class<'a> {
    pub fn at(reader: &Reader<'a>, oid: i64) -> Option<Self> {
        let (catalog, (own_id, part)) = (reader.catalog(), entry_at(oid)?);
        let own = catalog
            .entries
            .get(&own_id)
            .filter(|it| catalog.is_named(own_id) && reader.search.knows(&it.name))?;
        let id = own.index().map_or(own_id, |index| index.relation);
        let (entry, rights) = (catalog.get(id).ok()?, catalog.rights(reader.user, id));
        let is_owned = catalog.owns(reader.user, id);
        if !entry.is_relation() || !rights.is_any() && !is_owned {
            return None;
        }
        let mut listed = Vec::from_iter(0..entry.columns.len());
        listed.retain(|at| is_owned || rights.lists(&entry.columns[*at].column.name));
        let numbers = |places: Vec<usize>| {
            places
                .iter()
                .map(|at| Some(listed.binary_search(at).ok()? as i64 + 1))
                .collect::<Option<_>>()
        };
        let (name, index) = match (part, own.index()) {
            (0, None) => (own.name.clone(), None),
            (0, Some(index)) => {
                let places = index
                    .columns
                    .iter()
                    .map(|name| entry.columns.iter().position(|it| it.column.name == *name));
                let numbers = numbers(places.collect::<Option<_>>()?)?;
                (
                    own.name.clone(),
                    Some(Index {
                        numbers,
                        is_unique: index.is_unique,
                        is_primary: false,
                        is_constraint: index.is_constraint,
                    }),
                )
            }
            (KEY_PART, None) if entry.table().is_some() => {
                let index = Index {
                    numbers: numbers(entry.key()?)?,
                    is_unique: true,
                    is_primary: true,
                    is_constraint: true,
                };
                (name_in(schema_of(&entry.name), &entry.key_name()), Some(index))
            }
            _ => return None,
        };
        Some(Self { oid, name, id, entry, listed, index, is_owned })
    }

    pub fn all(reader: &Reader<'a>) -> Vec<Self> {
        let oids = reader
            .catalog()
            .entries
            .keys()
            .flat_map(|id| [0, KEY_PART].map(|part| oid_of(*id) + part));
        oids.filter_map(|oid| Self::at(reader, oid)).collect()
    }

    /// The one that `path` finds.
    pub fn named(reader: &Reader<'a>, path: &Path) -> Option<Self> {
        let catalog = reader.catalog();
        let key_called = |name: &Name| {
            let mut tables =
                catalog.inside(&schema_of(name)).map(|(_, id)| id).collect::<Vec<_>>().into_iter();
            tables
                .find(|id| catalog.entries[id].key_name() == name.name)
                .map(|id| oid_of(id) + KEY_PART)
        };
        let called = |name: &Name| {
            Self::at(
                reader,
                catalog.names.get(name).map(|id| oid_of(*id)).or_else(|| key_called(name))?,
            )
        };
        reader.search.meanings(catalog, path).iter().find_map(called)
    }

    /// Whether its bare name finds it.
    pub fn is_visible(&self, reader: &Reader) -> bool {
        let (catalog, path) = (reader.catalog(), Path(vec![self.name.name.clone()]));
        let is_taken =
            |name: &Name| catalog.names.get(name).is_some_and(|id| catalog.knows(reader.user, *id));
        reader
            .search
            .meanings(catalog, &path)
            .iter()
            .find(|name| **name == self.name || is_taken(name))
            == Some(&self.name)
    }

    pub fn relation_oid(&self) -> i64 {
        oid_of(self.id)
    }

    /// Its `relkind`.
    pub fn kind(&self) -> &'static str {
        match self.entry.kind() {
            _ if self.index.is_some() => "i",
            Kind::View => "v",
            Kind::MaterializedView => "m",
            _ => "r",
        }
    }

    /// The relation's column with this number.
    pub fn column(&self, number: i64) -> Option<&'a ColumnDefinition> {
        Some(&self.entry.columns[*self.listed.get(usize::try_from(number).ok()?.checked_sub(1)?)?])
    }

    pub fn attributes(&self) -> impl Iterator<Item = Attribute<'a>> + use<'a> {
        let numbers = self
            .index
            .as_ref()
            .map_or_else(|| Vec::from_iter(1..=self.listed.len() as i64), |it| it.numbers.clone());
        let columns = Vec::from_iter(numbers.into_iter().filter_map(|number| self.column(number)));
        let (class, table) = (self.oid, self.entry);
        columns.into_iter().zip(1..).map(move |(definition, number)| Attribute {
            class,
            number,
            table,
            definition,
        })
    }

    /// Its columns' names, as a list in SQL.
    fn column_list(&self) -> String {
        Vec::from_iter(self.attributes().map(|it| identifier(&it.definition.column.name)))
            .join(", ")
    }

    /// The `CREATE INDEX` of an index.
    pub fn index_text(&self, is_bare: bool) -> Option<String> {
        let unique = if self.index.as_ref()?.is_unique { "UNIQUE " } else { "" };
        let (name, table) = (identifier(&self.name.name), spelt(&self.entry.name, is_bare));
        Some(format!("CREATE {unique}INDEX {name} ON {table} USING btree ({})", self.column_list()))
    }

    /// A view's query.
    pub fn query_text(&self) -> Option<String> {
        match Script::new(&self.entry.sql)
            .next()
            .filter(|_| self.is_owned && self.index.is_none())?
            .ok()?
            .statement
        {
            Statement::CreateView(view) => Some(view.query.syntax().to_string()),
            _ => None,
        }
    }

    /// The one that an index enforces, or a table's `CHECK`s, as many as it has numbers for.
    pub fn constraints(&self) -> Vec<Constraint> {
        if let Some(index) = &self.index {
            let (kind, words) =
                if index.is_primary { ("p", "PRIMARY KEY") } else { ("u", "UNIQUE") };
            let oid = self.oid + RULE_PART - if index.is_primary { KEY_PART } else { 0 };
            let (name, numbers) = (self.name.name.clone(), index.numbers.clone());
            let text = format!("{words} ({})", self.column_list());
            return Vec::from_iter(index.is_constraint.then_some(Constraint {
                oid,
                name,
                kind,
                index: self.oid,
                numbers,
                text,
            }));
        }
        let checks = self
            .entry
            .table()
            .filter(|_| self.is_owned)
            .into_iter()
            .flat_map(|table| &table.checks);
        let constraint = |((check, name), part): ((&Check, String), i64)| {
            let named = self.attributes().filter(|it| check.mentions(&it.definition.column.name));
            let (numbers, text) =
                (named.map(|it| it.number).collect(), format!("CHECK (({}))", check.test));
            Constraint { oid: self.oid + part, name, kind: "c", index: 0, numbers, text }
        };
        checks
            .zip(self.entry.check_names())
            .zip(FIRST_CHECK_PART..OIDS_OF_ENTRY)
            .map(constraint)
            .collect()
    }

    pub fn constraint_at(reader: &Reader, oid: i64) -> Option<Constraint> {
        let holders = [0, KEY_PART].map(|part| Class::at(reader, oid_of(entry_at(oid)?.0) + part));
        holders.iter().flatten().flat_map(Class::constraints).find(|it| it.oid == oid)
    }
}

impl Attribute<'_> {
    pub fn modifier(&self) -> i32 {
        let column = &self.definition.column;
        column
            .second_digits
            .map_or_else(|| modifier(&column.data_type, column.max_chars), i32::from)
    }

    /// Its default, as PostgreSQL words that of a `SERIAL` or a quoted literal.
    pub fn default_text(&self, reader: &Reader, enums: &Enums) -> Option<String> {
        let ColumnDefinition { column, default, identity } = self.definition;
        if identity.is_some_and(|it| it.is_serial) {
            let (table, search) = (&self.table.name, reader.search);
            let counter = name_in(schema_of(table), &format!("{}_{}_seq", table.name, column.name));
            let is_visible = table.is_temporary() || search.schemas.contains(&schema_of(table));
            let counter = spelt(&counter, is_visible);
            return Some(format!("nextval('{}'::regclass)", counter.replace('\'', "''")));
        }
        let default = default.as_ref()?;
        Some(match default.quoted_text() {
            Some(text)
                if column.data_type.is_numeric()
                    && text.bytes().all(|it| it.is_ascii_digit() || it == b'.') =>
            {
                text.into()
            }
            Some(_) => format!("{default}::{}", enums.name(reader, enums.type_oid(column), -1)?),
            None => default.to_string(),
        })
    }

    /// Its `attidentity`.
    pub fn identity(&self) -> &'static str {
        match self.definition.identity.filter(|it| !it.is_serial) {
            Some(identity) if identity.is_always => "a",
            Some(_) => "d",
            None => "",
        }
    }

    pub fn wire_type(&self) -> Type {
        Type::of_column(&self.definition.column)
    }
}
