//! What users other than admin may define. A statement is checked here with its user's rights, and is
//! then worked out with admin's, since it may touch what others have made over the user's own.

use viewmill_catalog::access::Change;
use viewmill_catalog::{Edit, schema_of};
use viewmill_change::{Code, Error, OptionList, RelationId, Result};
use viewmill_sql::{
    AccessStatement, ColumnChange, Definition, Expression, Kind, Name, Path, Statement, ViewChange,
};

use super::renames::beside;
use super::{Context, tables};
use crate::commands::Alteration;
use crate::query::{Reader, concealed};

/// Whether an owner may run such a statement. None of them names a path or an address.
pub(crate) fn is_for_owners(statement: &Statement) -> bool {
    use Statement::*;
    match statement {
        CreateTable(_) | CreateView(_) | CreateIndex(_) | CreateType { .. } | AlterView { .. } => {
            true
        }
        AddColumn { .. }
        | AlterColumn { .. }
        | DropConstraint { .. }
        | AlterPartitions { .. }
        | SetOptions { .. } => true,
        Rename { kind, .. } | Comment { kind, .. } | Drop { kind, .. } => {
            !matches!(kind, Kind::Schema | Kind::Sink | Kind::Connection | Kind::Function)
        }
        CreateSchema { if_not_exists, .. } => *if_not_exists,
        Access(AccessStatement::Privileges { are_schemas, .. }) => !are_schemas,
        _ => false,
    }
}

/// What `path` names, unless the user may not know of it.
fn known(reader: &Reader, path: &Path) -> Option<RelationId> {
    reader
        .search
        .named(reader.catalog(), path)
        .filter(|id| reader.catalog().knows(reader.user, *id))
}

/// What `path` names, if the user owns it.
pub(crate) fn owned(reader: &Reader, path: &Path) -> Result<RelationId> {
    let catalog = reader.catalog();
    match known(reader, path).filter(|id| catalog.owns(reader.user, *id)) {
        None if reader.user.is_admin() => catalog.find(path, reader.search),
        found => found
            .ok_or_else(|| catalog.refusal(reader.user, format_args!("ownership of \"{path}\""))),
    }
}

/// Likewise for a statement that could lay a table's hidden rows or values open.
fn owned_whole(reader: &Reader, path: &Path) -> Result<RelationId> {
    let id = owned(reader, path)?;
    match reader.catalog().sees_whole(reader.user, id) {
        true => Ok(id),
        false => Err(reader.catalog().refusal(
            reader.user,
            format_args!("all the rows and values of \"{path}\", which this needs"),
        )),
    }
}

fn check_may_create(reader: &Reader, name: &Name, replaces: bool) -> Result<()> {
    let catalog = reader.catalog();
    if !name.is_temporary() && !catalog.may_create(reader.user, &schema_of(name)) {
        return Err(
            catalog.refusal(reader.user, format_args!("CREATE on schema \"{}\"", name.schema))
        );
    } else if replaces && catalog.names.contains_key(name) {
        owned(reader, &name.path())?;
    }
    Ok(())
}

fn only_admins(what: &str) -> Error {
    Code::Forbidden.error(format!("permission denied: {what} needs the rights of admin"))
}

fn check_options(options: &OptionList) -> Result<()> {
    match options.reads_environment() {
        _ if tables::has_connector(options) => Err(only_admins("a connector")),
        true => Err(only_admins("env()")),
        false => Ok(()),
    }
}

/// A default runs with the rights of whoever writes the table.
fn check_default(default: &Option<Expression>) -> Result<()> {
    if default.as_ref().is_some_and(Expression::has_subquery) {
        Err(only_admins("a subquery in a DEFAULT"))
    } else {
        Ok(())
    }
}

/// Fails unless the user may run the statement. It is then left with only what the user may know of, or is
/// None if that is nothing. Also gives the relations whose rows it may compute from.
pub(super) fn permitted(
    reader: &Reader,
    mut statement: Statement,
) -> Result<(Option<Statement>, Vec<RelationId>)> {
    let catalog = reader.catalog();
    let mut read = Vec::new();
    match &mut statement {
        _ if reader.user.is_admin() => {}
        Statement::CreateTable(create) => {
            let name = tables::name_of(reader, create)?;
            check_may_create(reader, &name, create.or_replace)?;
            check_options(&create.options).and(check_options(&create.storage.properties))?;
            create.columns.iter().try_for_each(|column| check_default(&column.default))?;
            if create.or_replace
                && catalog
                    .names
                    .get(&name)
                    .is_some_and(|id| catalog.access.policies_on(*id).next().is_some())
            {
                owned_whole(reader, &name.path())?;
            }
        }
        Statement::CreateView(create) => {
            check_may_create(reader, &reader.name_of(&create.path), create.or_replace)?;
            check_options(&create.storage.properties)?;
            let old =
                catalog.names.get(&reader.name_of(&create.path)).filter(|_| create.or_replace);
            // Its policies would be applied to whatever the new query called by their columns' names.
            if old.is_some_and(|id| catalog.access.policies_on(*id).next().is_some()) {
                return Err(only_admins("replacing a view that has policies"));
            }
            read.extend(Definition::new(&create.query, reader)?.reads()?.into_keys());
        }
        Statement::CreateType { path, .. } => {
            check_may_create(reader, &reader.name_of(path), false)?
        }
        Statement::CreateIndex(create) => {
            let find = if create.is_unique { owned_whole } else { owned };
            check_may_create(
                reader,
                &catalog.entries[&find(reader, &create.relation)?].name,
                false,
            )?;
        }
        Statement::CreateSchema { path, .. } => {
            let schema = reader.schema_at(path)?;
            return match catalog.schemas.contains(&schema)
                && catalog.sees_schema(reader.user, &schema)
            {
                true => Ok((None, read)),
                false => Err(only_admins("CREATE SCHEMA")),
            };
        }
        Statement::AddColumn { table, column, .. } => owned_whole(reader, table)
            .and(check_default(&column.default))
            .and(check_unfed(reader, table))?,
        Statement::AlterColumn { table, change, .. } => {
            read.push(owned_whole(reader, table)?);
            check_unfed(reader, table)?;
            if let ColumnChange::Default(default) = change {
                check_default(default)?;
            }
        }
        Statement::DropConstraint { table, .. } | Statement::AlterPartitions { table, .. } => {
            owned_whole(reader, table)?;
        }
        Statement::SetOptions { table, options } => owned_whole(reader, table)
            .and(check_unfed(reader, table))
            .and(check_options(options))?,
        Statement::AlterView { view, change } => {
            read.push(owned(reader, view)?);
            match change {
                ViewChange::Swap(other) => {
                    owned(reader, &beside(&catalog.entries[&read[0]].name, other))?;
                }
                ViewChange::Set(options) => check_options(options)?,
                _ => {}
            }
        }
        Statement::Rename { path, if_exists: true, .. } if known(reader, path).is_none() => {
            return Ok((None, read));
        }
        Statement::Rename { path, new, .. } => {
            let old = &catalog.entries[&owned(reader, path)?].name;
            check_may_create(reader, &reader.name_of(&beside(old, new)), false)?;
        }
        Statement::Comment { path, .. } => drop(owned(reader, path)?),
        Statement::Drop { paths, if_exists, .. } => {
            paths.retain(|path| !*if_exists || known(reader, path).is_some());
            paths.iter().try_for_each(|path| owned(reader, path).map(drop))?;
        }
        Statement::Access(AccessStatement::Privileges { objects, .. }) => {
            objects.iter().try_for_each(|path| owned(reader, path).map(drop))?;
        }
        _ => {}
    }
    Ok((Some(statement), read))
}

/// The columns and options of a table with a connector say what is read from admin's files and servers.
fn check_unfed(reader: &Reader, table: &Path) -> Result<()> {
    match reader.catalog().entries[&owned(reader, table)?].connector() {
        Some(_) => Err(only_admins("altering a table with a connector")),
        None => Ok(()),
    }
}

/// `alteration`, with its user as the owner of what it makes.
pub(super) fn claimed(context: &Context, mut alteration: Alteration) -> Alteration {
    let user = context.reader.user;
    let has_owner = |id| {
        alteration.edits.iter().any(|edit| matches!(edit, Edit::Access { after, .. } if matches!(**after, Change::Owner(own, _) if own == id)))
    };
    let made = alteration.entries.iter().filter(|(id, entry)| {
        !user.is_admin()
            && !alteration.basis.entries.contains_key(id)
            && entry.index().is_none()
            && !has_owner(*id)
    });
    let changes = Vec::from_iter(made.map(|(id, _)| Change::Owner(*id, Some(user))));
    if !changes.is_empty() {
        alteration.edits.extend(context.catalog().access_edits(changes));
    }
    alteration
}

/// `error` with nothing that the user may not know: the names of others' views, or a value from under `read`.
pub(super) fn told(reader: &Reader, read: &[RelationId], mut error: Error) -> Error {
    let (catalog, user) = (reader.catalog(), reader.user);
    if user.is_admin() {
        return error;
    }
    let is_hidden = |id: &RelationId| {
        let entry = &catalog.entries[id];
        entry.is_relation() && (entry.is_lake() || !catalog.sees_whole(user, *id))
    };
    let is_about_statement =
        ["0A", "25", "2B", "3F", "42"].iter().any(|class| error.sqlstate().starts_with(class));
    if !is_about_statement && catalog.upstream(read.iter().copied()).iter().any(is_hidden) {
        return concealed(error);
    }
    let others = catalog
        .entries
        .iter()
        .filter(|(id, entry)| entry.sink().is_none() && !catalog.knows(user, **id));
    for title in others.map(|(_, entry)| entry.title()) {
        // Why another's view would break tells of its definition.
        if error.message().contains(&format!("{title} would break")) {
            return Code::HasDependants.error("something of another owner's would break");
        } else if !error.is(Code::AlreadyExists) {
            error = error.reworded(|text| text.replace(&title, "something of another owner's"));
        }
    }
    error
}
