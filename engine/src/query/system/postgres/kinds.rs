//! The types and the functions that the catalog lists.

use arrow::datatypes::DataType;
use viewmill_catalog::{Body, Entry, schema_of};
use viewmill_change::{Column, Enum, types};
use viewmill_plan::catalog;
use viewmill_sql::postgres::{BASES, Type};
use viewmill_sql::{Kind, Name, Path, Relations, Rows};

use super::objects::{CATALOG_SCHEMA, oid_of, schema_oid, spelt};
use crate::listing::Listing;
use crate::query::Reader;

/// The first number of the functions that read and write a type's values, and of those of the manual.
const FIRST_CODEC: i64 = 4000;
const FIRST_FUNCTION: i64 = 5000;
/// How the names of those four of a type end.
const CODECS: [(&str, &str); 4] =
    [("typinput", "in"), ("typoutput", "out"), ("typreceive", "recv"), ("typsend", "send")];

/// What the names of each base type's codecs start with, and then those of arrays and of enums.
fn codec_stems() -> impl Iterator<Item = String> {
    let is_short = |name: &str| {
        ["bool", "bytea", "char", "name", "int", "text", "oid", "float", "bpchar", "varchar"]
            .iter()
            .any(|it| name.starts_with(it) && name != "interval")
    };
    BASES
        .iter()
        .map(|base| base.4)
        .chain(["array", "enum"])
        .map(move |name| if is_short(name) { name.into() } else { format!("{name}_") })
}

/// The entries of one kind that are in schemas which the reader sees, each with its number.
fn made<'a>(reader: &Reader<'a>, kind: Kind) -> impl Iterator<Item = (i64, &'a Entry)> {
    let (catalog, user) = (reader.catalog(), reader.user);
    let entries =
        catalog.entries.iter().filter(move |(id, it)| it.kind() == kind && catalog.is_named(**id));
    entries
        .filter(move |(_, it)| catalog.sees_schema(user, &schema_of(&it.name)))
        .map(|(id, it)| (oid_of(*id), &**it))
}

/// The enums that the reader may know of. The number after an enum's is that of its arrays.
pub(in crate::query) struct Enums<'a>(Vec<(i64, &'a Name, &'a DataType)>);

impl<'a> Enums<'a> {
    pub fn of(reader: &Reader<'a>) -> Self {
        let own = |(oid, entry): (i64, &'a Entry)| match &entry.body {
            Body::Type(data_type) if types::is_enum(data_type) => {
                Some((oid, &entry.name, data_type))
            }
            _ => None,
        };
        Self(made(reader, Kind::Type).filter_map(own).collect())
    }

    /// The name of the enum that has the number, and whether that is its arrays'.
    pub fn at(&self, oid: i64) -> Option<(&'a Name, bool)> {
        self.0.iter().find(|it| [it.0, it.0 + 1].contains(&oid)).map(|it| (it.1, oid > it.0))
    }

    pub fn type_oid(&self, column: &Column) -> i64 {
        let (element, is_array) = match &column.data_type {
            DataType::List(item) => (item.data_type(), true),
            other => (other, false),
        };
        let own = self.0.iter().find(|it| it.2 == element).map(|it| it.0 + i64::from(is_array));
        own.unwrap_or_else(|| Type::of_column(column).oid().into())
    }

    pub fn is_visible(reader: &Reader, name: &Name) -> bool {
        let meanings = reader.search.meanings(reader.catalog(), &Path(vec![name.name.clone()]));
        meanings.iter().find(|it| reader.user_type(&it.path()).is_some()) == Some(name)
    }

    /// What SQL calls the type that has the number.
    pub fn name(&self, reader: &Reader, oid: i64, modifier: i32) -> Option<String> {
        match self.at(oid) {
            Some((name, is_array)) => {
                Some(spelt(name, Self::is_visible(reader, name)) + if is_array { "[]" } else { "" })
            }
            None => Some(Type::numbered(oid.try_into().ok()?)?.name(modifier)),
        }
    }

    /// The number of the type that SQL or `pg_type` calls `text`.
    pub fn number(&self, reader: &Reader, text: &str) -> Option<i64> {
        if let Some(known) = Type::named(text) {
            return Some(known.oid().into());
        }
        let (element, is_array) =
            text.trim().strip_suffix("[]").map_or((text, false), |it| (it, true));
        let called = |name: &Name| {
            let of_array =
                name.name.strip_prefix('_').map(|own| Name { name: own.into(), ..name.clone() });
            let own = self.0.iter().find(|it| it.1 == name).map(|it| it.0 + i64::from(is_array));
            own.or_else(|| {
                self.0.iter().find(|it| Some(it.1) == of_array.as_ref()).map(|it| it.0 + 1)
            })
        };
        reader
            .search
            .meanings(reader.catalog(), &Path::parse(element).ok()?)
            .iter()
            .find_map(called)
    }
}

struct Listed {
    oid: i64,
    name: String,
    schema: i64,
    size: i16,
    /// Its place among the [`codec_stems`].
    codecs: usize,
    category: &'static str,
    array: i64,
    element: i64,
}

impl Listed {
    fn with_its_arrays(self) -> [Self; 2] {
        let name = format!("_{}", self.name);
        let arrays = Self {
            oid: self.array,
            name,
            size: -1,
            codecs: BASES.len(),
            category: "A",
            array: 0,
            element: self.oid,
            ..self
        };
        [self, arrays]
    }
}

pub(super) fn types(reader: &Reader) -> Rows {
    let built_in = BASES.iter().enumerate().map(|(codecs, &(base, oid, array, size, name, _))| {
        let category = match (Type { base, is_array: false }).data_type() {
            DataType::Boolean => "B",
            DataType::Utf8 => "S",
            DataType::Interval(_) => "T",
            other if other.is_numeric() => "N",
            other if other.is_temporal() => "D",
            _ => "U",
        };
        Listed {
            oid: oid.into(),
            name: name.into(),
            schema: CATALOG_SCHEMA,
            size,
            codecs,
            category,
            array: array.into(),
            element: 0,
        }
    });
    let enums = Enums::of(reader).0.into_iter().map(|(oid, name, _)| {
        let schema = schema_oid(&schema_of(name));
        Listed {
            oid,
            name: name.name.clone(),
            schema,
            size: 4,
            codecs: BASES.len() + 1,
            category: "E",
            array: oid + 1,
            element: 0,
        }
    });
    let mut listing = Listing::of(built_in.chain(enums).flat_map(Listed::with_its_arrays))
        .number("oid", |it| Some(it.oid))
        .text("typname", |it| it.name.clone())
        .number("typnamespace", |it| Some(it.schema))
        .number("typlen", |it| Some(it.size.into()))
        .flag("typbyval", |it| Some((1..=8).contains(&it.size)))
        .text("typtype", |it| if it.category == "E" { "e" } else { "b" })
        .text("typcategory", |it| it.category)
        .number("typelem", |it| Some(it.element))
        .number("typarray", |it| Some(it.array));
    for (at, (column, _)) in CODECS.into_iter().enumerate() {
        listing =
            listing.number(column, |it| Some(FIRST_CODEC + (it.codecs * CODECS.len() + at) as i64));
    }
    listing.rows()
}

pub(super) fn labels(reader: &Reader) -> Rows {
    let labels = |(oid, _, data_type)| {
        Enum::of(data_type).into_iter().flat_map(|it| it.labels).zip(1..).map(move |it| (oid, it))
    };
    Listing::of(Enums::of(reader).0.into_iter().flat_map(labels))
        .number("enumtypid", |it| Some(it.0))
        .number("enumsortorder", |(_, (_, place))| Some(*place))
        .text("enumlabel", |(_, (label, _))| label.clone())
        .rows()
}

/// A function, with one signature.
pub(super) struct Procedure<'a> {
    pub oid: i64,
    pub name: String,
    pub takes: String,
    pub gives: Option<String>,
    gives_rows: bool,
    /// None for one that is built in.
    pub entry: Option<&'a Entry>,
}

impl<'a> Procedure<'a> {
    /// One whose name and types are `title`, as in `left(text, bigint)`.
    fn new(oid: i64, title: &str, gives: Option<String>) -> Self {
        let (name, takes) = title.split_once('(').unwrap_or((title, ")"));
        Self {
            oid,
            name: name.into(),
            takes: takes[..takes.len() - 1].into(),
            gives,
            gives_rows: false,
            entry: None,
        }
    }

    pub fn all(reader: &Reader<'a>) -> impl Iterator<Item = Self> {
        let codecs =
            codec_stems().flat_map(|stem| CODECS.map(|(_, ending)| format!("{stem}{ending}")));
        let codecs = codecs.zip(FIRST_CODEC..).map(|(name, oid)| Self::new(oid, &name, None));
        let built_in =
            catalog::entries().filter(|it| !it.name.starts_with("__")).zip(FIRST_FUNCTION..);
        let built_in = built_in.map(|(it, oid)| Self {
            gives_rows: it.gives_rows,
            ..Self::new(oid, &it.signature(), Some(it.result().into()))
        });
        let own = made(reader, Kind::Function).map(|(oid, entry)| {
            let gives = if let Body::Function(Ok(routine)) = &entry.body {
                routine.returns.as_ref()
            } else {
                None
            };
            Self {
                entry: Some(entry),
                ..Self::new(oid, &entry.name.name, gives.map(|it| Type::of(it).name(-1)))
            }
        });
        codecs.chain(own).chain(built_in)
    }
}

pub(super) fn functions(reader: &Reader) -> Rows {
    Listing::of(Procedure::all(reader))
        .number("oid", |it| Some(it.oid))
        .text("proname", |it| it.name.clone())
        .number("pronamespace", |it| {
            Some(it.entry.map_or(CATALOG_SCHEMA, |it| schema_oid(&schema_of(&it.name))))
        })
        .text("prokind", |_| "f")
        .flag("proretset", |it| Some(it.gives_rows))
        .number("pronargs", |it| {
            Some(it.takes.split(',').filter(|it| !it.is_empty()).count() as i64)
        })
        .rows()
}
