//! Which of the database's columns each of a table's is read from, as settled at its last snapshot.

use serde::{Deserialize, Serialize};
use viewmill_change::{Code, Column, Error, Result, types};
use viewmill_postgres::{Attribute, Description, Publication, Settings, TableName};

use super::computed::Computed;
use super::definition::Definition;
use super::types::{BPCHAR, TEXTS, can_hold, keeps_text, natural};

/// What the rows were read from. It is part of the stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Origin {
    pub oid: u32,
    pub is_partitioned: bool,
    pub membership: Option<String>,
    pub primary_key: Option<u32>,
    /// One for each of the table's columns. None has been dropped there, and is NULL here.
    pub columns: Vec<Option<SourceColumn>>,
    pub computed: Vec<Computed>,
    pub leaves: Vec<LeafFile>,
    /// The new partitions that the stream has had rows from since the last inspection, each with
    /// the transaction of those rows.
    pub strays: Vec<(u32, u32)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SourceColumn {
    pub name: String,
    pub number: i16,
    pub type_oid: u32,
    pub type_modifier: i32,
    /// The transaction that last altered it.
    pub version: u32,
    pub spelling: Option<String>,
    /// It is a `CHAR(n)`, whose trailing spaces mean nothing.
    pub is_padded: bool,
    pub is_generated: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct LeafFile {
    pub oid: u32,
    pub attached: u32,
    #[serde(default)]
    pub branch: u64,
    pub file: u32,
}

#[derive(Clone)]
pub(super) struct Plan {
    pub definition: Definition,
    pub origin: Origin,
}

impl SourceColumn {
    fn of(attribute: &Attribute) -> Self {
        Self {
            name: attribute.name.clone(),
            number: attribute.number,
            type_oid: attribute.type_oid,
            type_modifier: attribute.type_modifier,
            version: attribute.version,
            spelling: attribute.spelling.clone(),
            is_padded: attribute.base_oid == BPCHAR,
            is_generated: attribute.expression.is_some(),
        }
    }

    /// Whether a column of this type has the same values. A text's limit may change.
    pub fn has_type(&self, oid: u32, modifier: i32) -> bool {
        (oid, modifier) == (self.type_oid, self.type_modifier)
            || TEXTS.contains(&oid) && TEXTS.contains(&self.type_oid)
    }
}

/// Whether these columns tell the rows apart, and the log has them for each row that goes.
pub(super) fn is_usable_key(table: &Description, key: &[String]) -> bool {
    let is_generated = |it: &Attribute| it.expression.is_some() && key.contains(&it.name);
    table.unique_keys.iter().any(|unique| unique.iter().all(|name| key.contains(name)))
        && !table.attributes.iter().any(is_generated)
        && table
            .leaves
            .iter()
            .all(|leaf| leaf.logs_whole_rows || key.iter().all(|name| leaf.identity.contains(name)))
}

impl Plan {
    /// As [`Self::new`], for a table that is about to be published and read. It fails if either would.
    pub fn checked(
        definition: &Definition,
        table: &Description,
        earlier: Option<&Origin>,
        publication: &Publication,
        settings: &Settings,
    ) -> Result<Self> {
        let name = &definition.name;
        table.check_followable(name)?;
        let plan = Self::new(definition, table, earlier)?;
        let numbers = Vec::from_iter(plan.origin.columns.iter().flatten().map(|it| it.number));
        table.check_readable(name, &numbers, settings)?;
        publication.check_table(name, table, true, settings)?;
        Ok(plan)
    }

    /// Finds each column by its name. One that an `earlier` snapshot had may have been renamed or dropped.
    pub fn new(
        definition: &Definition,
        table: &Description,
        earlier: Option<&Origin>,
    ) -> Result<Self> {
        let names = Vec::from_iter(table.attributes.iter().map(|it| it.name.as_str()));
        let mut attributes = Vec::new();
        for (at, column) in definition.columns.iter().enumerate() {
            let before = earlier.and_then(|origin| origin.columns.get(at));
            let renamed = || {
                let before =
                    before?.as_ref().filter(|_| earlier.is_some_and(|it| it.oid == table.oid))?;
                table.attributes.iter().position(|attribute| attribute.number == before.number)
            };
            let found = Column::position(&names, &column.name).or_else(renamed);
            if found.is_none() && (before.is_none() || column.not_null) {
                return Err(Code::UndefinedColumn
                    .error(format!("{} has no column \"{}\"", definition.name, column.name))
                    .suggesting(&column.name, &names));
            }
            attributes.push(found.map(|found| &table.attributes[found]));
        }
        Self::of(definition, table, &attributes)
    }

    /// Reads each of the definition's columns from the attribute at its place.
    pub fn of(
        definition: &Definition,
        table: &Description,
        attributes: &[Option<&Attribute>],
    ) -> Result<Self> {
        let mut computed = Vec::new();
        for (at, (column, attribute)) in definition.columns.iter().zip(attributes).enumerate() {
            let Some(attribute) = attribute else { continue };
            let natural = natural(attribute);
            if !can_hold(&column.data_type, &natural, definition.key.contains(&at)) {
                let message = format!(
                    "it is {} in PostgreSQL, which cannot be read as {}",
                    attribute.type_name,
                    types::name(&column.data_type)
                );
                let hint =
                    format!("create the table with it as {} or as TEXT", types::name(&natural));
                return Err(column.blame(Code::TypeMismatch.error(message).with_hint(hint)));
            }
            if let Some(leaf) =
                table.leaves.iter().find(|it| it.own_generated.contains(&attribute.name))
            {
                let message =
                    format!("the partition {} generates it in a way of its own", leaf.table);
                let hint = "create the table without that column, or read each partition by itself";
                return Err(column.blame(Code::Unsupported.error(message).with_hint(hint)));
            }
            computed.extend(Computed::new(at, attributes).map_err(|error| column.blame(error))?);
        }
        check_inputs(definition, table, attributes, &computed)?;
        let key = definition.key.iter().filter_map(|&at| Some(attributes[at]?.name.clone()));
        check_key(&definition.name, table, &Vec::from_iter(key))?;
        let leaves = table.leaves.iter();
        let origin = Origin {
            oid: table.oid,
            is_partitioned: table.is_partitioned(),
            membership: table.membership.clone(),
            primary_key: table.primary_key,
            strays: Vec::new(),
            columns: attributes.iter().map(|found| found.map(SourceColumn::of)).collect(),
            computed,
            leaves: leaves
                .map(|leaf| LeafFile {
                    oid: leaf.oid,
                    attached: leaf.attached,
                    branch: leaf.branch,
                    file: leaf.file,
                })
                .collect(),
        };
        Ok(Self { definition: definition.clone(), origin })
    }
}

/// Fails if a generated column could be computed from a large value of ours that is spelt otherwise there.
fn check_inputs(
    definition: &Definition,
    table: &Description,
    attributes: &[Option<&Attribute>],
    computed: &[Computed],
) -> Result<()> {
    if table.leaves.iter().all(|leaf| leaf.logs_whole_rows) {
        return Ok(());
    }
    for Computed { column, inputs, .. } in computed {
        for &at in inputs {
            let input = &definition.columns[at];
            if attributes[at].is_some_and(|attribute| !keeps_text(attribute, &input.data_type)) {
                let message = format!(
                    "it is generated from the text of column \"{}\", which {} does not keep",
                    input.name,
                    types::name(&input.data_type)
                );
                let hint = "declare that column as TEXT, leave the generated one out, or give the table REPLICA IDENTITY FULL";
                let error = Code::Unsupported.error(message).with_hint(hint);
                return Err(definition.columns[*column].blame(error));
            }
        }
    }
    Ok(())
}

fn check_key(name: &TableName, table: &Description, key: &[String]) -> Result<()> {
    let partial = table.leaves.iter().find(|leaf| !leaf.logs_whole_rows);
    let fault = |message: String| -> Error { Code::WrongState.error(message) };
    let is_generated = |name: &&String| {
        table.attributes.iter().any(|it| it.name == **name && it.expression.is_some())
    };
    match partial {
        Some(leaf) if let Some(column) = leaf.identity.iter().find(is_generated) => {
            let message = format!("the key of {name} has the generated column \"{column}\", which the stream lacks");
            Err(fault(message).with_hint(format!(
                "in PostgreSQL run ALTER TABLE {} REPLICA IDENTITY FULL, and declare no key here",
                leaf.table
            )))
        }
        Some(leaf) if key.is_empty() => Err(fault(format!(
            "the table has no key, and of a deleted row of {} PostgreSQL logs only ({})",
            leaf.table,
            leaf.identity.join(", ")
        ))
        .with_hint(format!(
            "create the table with those columns, or in PostgreSQL run ALTER TABLE {} REPLICA IDENTITY FULL",
            leaf.table
        ))),
        _ if key.is_empty() || is_usable_key(table, key) => Ok(()),
        _ => Err(fault(format!(
            "({}) is not a key of {name} that its replica identity includes",
            key.join(", ")
        ))
        .with_hint("create the table with no PRIMARY KEY, so that it takes the database's")),
    }
}
