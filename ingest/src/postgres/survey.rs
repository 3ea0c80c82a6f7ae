//! Asks the database about the tables that a statement defines. It fails for all that would keep one
//! from being read, and changes nothing there.

use viewmill_change::{Column, OptionList, Result};
use viewmill_postgres::{
    Attribute, Client, Description, Publication, Settings, Slot, TableName, Watch, describe,
    tables_in,
};

use super::definition::{Definition, INFERRED_MARK, missing_table};
use super::plan::{Plan, is_usable_key};
use super::table::Table;
use super::types::natural;
use crate::Marks;

pub struct Survey<'a> {
    client: Client,
    publication: Publication,
    watch: Watch<'a>,
}

impl<'a> Survey<'a> {
    /// It fails unless the database and the role allow a source at all.
    pub fn new(settings: &Settings, is_durable: bool, watch: Watch<'a>) -> Result<Self> {
        let client = Client::for_source(settings, watch)?;
        let slot = Slot::of(settings, is_durable);
        let publication = Publication::of(settings, is_durable);
        slot.check(&client, watch)?;
        slot.stream(settings, &publication, 0, watch)?;
        publication.check(&client, watch)?;
        Ok(Self { client, publication, watch })
    }

    pub fn tables_in(&self, schema: &str) -> Result<Vec<String>> {
        tables_in(&self.client, schema, self.watch)
    }

    fn describe(&self, name: &TableName) -> Result<Description> {
        let mut found = describe(&self.client, &[name], &self.publication.name, self.watch)?;
        found.pop().flatten().ok_or_else(|| missing_table(name))
    }

    /// A new table's definition and first marks. With no `columns` or no `key`, it takes the database's.
    pub fn define(
        &self,
        options: OptionList,
        columns: Vec<Column>,
        key: &[String],
        warn: &dyn Fn(String),
    ) -> Result<(Definition, Marks)> {
        let mut marks = Marks::new();
        if columns.is_empty() {
            marks.insert(INFERRED_MARK.into(), vec![1].into());
        }
        let mut definition = Definition::new(options, columns, Vec::new(), &marks)?;
        let table = self.describe(&definition.name)?;
        if definition.is_inferred {
            let column = |it: &Attribute| Column::new(&it.name, natural(it));
            definition.columns = table.attributes.iter().map(column).collect();
        }
        let key = if key.is_empty() { own_key(&table, &definition.columns) } else { key };
        definition.key = Column::make_key(&mut definition.columns, key)?;
        Plan::checked(&definition, &table, None, &self.publication, &self.client.settings)?;
        if definition.key.is_empty() && table.is_partitioned() {
            warn(format!(
                "{} has no key, so PostgreSQL will refuse updates and deletes in a new partition until that has REPLICA IDENTITY FULL",
                definition.name
            ));
        }
        Ok((definition, marks))
    }

    /// Fails unless a table that has these `marks` could be read by `definition` from now on.
    pub fn check(&self, definition: &Definition, marks: &Marks) -> Result<()> {
        let table = self.describe(&definition.name)?;
        let earlier = Table::new(definition.clone(), marks)?.origin;
        let settings = &self.client.settings;
        Plan::checked(definition, &table, earlier.as_ref(), &self.publication, settings).map(drop)
    }
}

/// The first of the table's keys that the log gives and that `columns` have, or else none.
fn own_key<'a>(table: &'a Description, columns: &[Column]) -> &'a [String] {
    let names = Vec::from_iter(columns.iter().map(|column| column.name.as_str()));
    let is_declared = |name: &String| Column::position(&names, name).is_some();
    let mut keys = table.unique_keys.iter();
    keys.find(|key| key.iter().all(is_declared) && is_usable_key(table, key)).map_or(&[], |key| key)
}
