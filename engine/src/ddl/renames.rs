//! `RENAME TO` and `COMMENT ON`. What reads a relation knows it by its id, and so follows it to any name.

use viewmill_catalog::access::{Change, Target};
use viewmill_catalog::{Edit, Entry, Schema, name_in, schema_of};
use viewmill_change::{Code, RelationId, Result};
use viewmill_sql::{Kind, Name, Path};

use super::Context;
use crate::commands::Alteration;

/// `path`, with the parts that it lacks taken from `name`.
pub(super) fn beside(name: &Name, path: &Path) -> Path {
    let mut parts = name.path().0;
    parts.truncate(parts.len().saturating_sub(path.0.len()));
    Path([parts, path.0.clone()].concat())
}

/// Fails unless a statement about a `kind` of thing can be about `entry`.
fn check_kind(entry: &Entry, kind: Kind, takes_any_relation: bool) -> Result<()> {
    if entry.kind() == kind
        || takes_any_relation
            && kind == Kind::Table
            && (entry.is_relation() || entry.index().is_some())
    {
        return Ok(());
    }
    let article = if kind == Kind::Index { "an" } else { "a" };
    Err(Code::WrongKind.error(format!("{} is not {article} {kind}", entry.title())))
}

pub(super) fn rename(
    context: &Context,
    kind: Kind,
    path: &Path,
    new: &Path,
    if_exists: bool,
) -> Result<()> {
    if kind == Kind::Schema {
        return rename_schema(context, path, new);
    }
    let catalog = context.catalog();
    let id = match context.find(path) {
        Err(_) if if_exists => return Ok(()),
        found => found?,
    };
    let entry = catalog.get(id)?;
    check_kind(entry, kind, true)?;
    let name = context.reader.name_of(&beside(&entry.name, new));
    catalog.taken(&name, entry.kind(), false)?;
    let checks = entry.table().into_iter().flat_map(|table| &table.checks);
    let why = match catalog.owner(id) {
        Some(owner) => format!("it belongs to {}", catalog.entries[&owner].title()),
        _ if entry.materializations().next().is_some() => {
            "its materializations are named after it".into()
        }
        _ if name.is_temporary() != entry.name.is_temporary() => {
            "it would no longer be as temporary as it is".into()
        }
        _ if !entry.column_names().contains(&entry.name.name)
            && checks.into_iter().any(|it| it.mentions(&entry.name.name)) =>
        {
            "a CHECK has its name".into()
        }
        _ => return give(context, &[(id, name)]),
    };
    Err(Code::WrongKind.error(format!("{} cannot be renamed, as {why}", entry.title())))
}

/// The edits that give each entry its name, which one of the others may have now.
fn giving(context: &Context, names: &[(RelationId, Name)]) -> Vec<Edit> {
    let catalog = context.catalog();
    let mut edits = Vec::from_iter(names.iter().map(|(id, _)| Edit::Unname(*id)));
    for (id, name) in names {
        let mut entry = Entry { name: name.clone(), ..catalog.entries[id].as_ref().clone() };
        // A function's or a sink's text is read again as one statement.
        if entry.is_relation() || entry.index().is_some() {
            entry.append(context.sql);
        }
        edits.push(catalog.relabelling(*id, entry));
    }
    edits
}

pub(super) fn give(context: &Context, names: &[(RelationId, Name)]) -> Result<()> {
    let catalog = context.catalog();
    let protections = names.iter().filter_map(|(id, name)| catalog.carried_protection(*id, name));
    let edits = [giving(context, names), catalog.access_edits(protections.collect())].concat();
    (context.submit)(Alteration { edits, ..context.alteration() })
}

fn rename_schema(context: &Context, path: &Path, new: &Path) -> Result<()> {
    let catalog = context.catalog();
    let old = context.reader.schema_at(path)?;
    catalog.check_schema(&old)?;
    let [name] = &new.0[..] else {
        return Err(Code::Syntax.error("a schema's new name has one part"));
    };
    let schema: Schema = (old.0.clone(), name.clone());
    super::check_new_schema(context, &schema, new)?;
    let (from, to) = (Target::Schema(old.clone()), Target::Schema(schema.clone()));
    let access = &catalog.access;
    let mut changes = Vec::from_iter(
        access
            .grants_on(from.clone())
            .map(|(user, it)| Change::Grants(to.clone(), user, it.clone())),
    );
    changes.push(Change::Comment((to, None), access.comments.get(&(from.clone(), None)).cloned()));
    changes.push(Change::Comment((from, None), None));
    for (name, least) in access.protected.iter().filter(|(name, _)| schema_of(name) == old) {
        let name = name_in(schema.clone(), &name.name);
        let least = access.protected.get(&name).max(Some(least)).copied();
        changes.push(Change::Protected(name, least));
    }
    let names = Vec::from_iter(
        catalog.inside(&old).map(|(name, id)| (id, name_in(schema.clone(), &name.name))),
    );
    let edits = [
        vec![Edit::AddSchema(schema)],
        giving(context, &names),
        catalog.access_edits(changes),
        vec![Edit::DropSchema(old)],
    ];
    (context.submit)(Alteration { edits: edits.concat(), ..context.alteration() })
}

pub(super) fn comment(
    context: &Context,
    kind: Kind,
    path: &Path,
    column: Option<String>,
    text: Option<String>,
) -> Result<()> {
    let catalog = context.catalog();
    let target = if kind == Kind::Schema {
        let schema = context.reader.schema_at(path)?;
        catalog.check_schema(&schema).map(|()| Target::Schema(schema))?
    } else {
        let id = context.find(path)?;
        let entry = catalog.get(id)?;
        check_kind(entry, kind, column.is_some())?;
        if let Some(name) = column.as_ref().filter(|name| !entry.column_names().contains(name)) {
            let error =
                Code::UndefinedColumn.error(format!("{} has no column \"{name}\"", entry.title()));
            return Err(error.suggesting(name, entry.column_names()));
        }
        Target::Relation(id)
    };
    let edits = catalog.access_edits(vec![Change::Comment((target, column), text)]);
    (context.submit)(Alteration { edits, ..context.alteration() })
}
