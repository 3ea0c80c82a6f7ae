//! `DROP`. Nothing is dropped from under what depends on it, unless `CASCADE` takes that too.

use std::collections::BTreeSet;

use viewmill_catalog::Edit;
use viewmill_catalog::access::{Change, Target};
use viewmill_change::{Code, RelationId, Result};
use viewmill_sql::{Kind, Path};

use super::Context;
use super::routines::check_unused;
use crate::commands::Alteration;

pub(super) fn drop_named(
    context: &Context,
    kind: Kind,
    paths: &[Path],
    if_exists: bool,
    cascade: bool,
) -> Result<()> {
    let found = paths.iter().map(|path| context.find(path));
    let ids = found.filter(|id| id.is_ok() || !if_exists).collect::<Result<Vec<_>>>()?;
    if let Some(other) =
        ids.iter().map(|id| &context.catalog().entries[id]).find(|entry| entry.kind() != kind)
    {
        let hint = format!("use DROP {}", other.kind().to_string().to_uppercase());
        let article = if kind == Kind::Index { "an" } else { "a" };
        return Err(Code::WrongKind
            .error(format!("{} is not {article} {kind}", other.title()))
            .with_hint(hint));
    }
    ids.iter().try_for_each(|id| context.catalog().check_not_of_sink(*id))?;
    if let Some((id, owner)) = ids.iter().find_map(|id| Some((id, context.catalog().owner(*id)?))) {
        let message = format!(
            "{} belongs to {}",
            context.catalog().entries[id].title(),
            context.catalog().entries[&owner].title()
        );
        return Err(Code::HasDependants
            .error(message)
            .with_hint("take it out of that view's YAML with ALTER VIEW"));
    }
    let named = ids.len();
    (context.submit)(Alteration {
        edits: drop_all(context, ids, named, cascade)?,
        ..context.alteration()
    })
}

pub(super) fn drop_schemas(
    context: &Context,
    paths: &[Path],
    if_exists: bool,
    cascade: bool,
) -> Result<()> {
    let schemas =
        paths.iter().map(|path| context.reader.schema_at(path)).collect::<Result<Vec<_>>>()?;
    schemas
        .iter()
        .filter(|_| !if_exists)
        .try_for_each(|schema| context.catalog().check_schema(schema))?;
    let inside = context
        .catalog()
        .names
        .iter()
        .filter(|(name, _)| schemas.contains(&(name.catalog.clone(), name.schema.clone())));
    let ids: Vec<RelationId> = inside.map(|(_, id)| *id).collect();
    if let Some(first) = ids.first().filter(|_| !cascade) {
        let message = format!(
            "the schema cannot be dropped, as it holds {}",
            context.catalog().entries[first].title()
        );
        return Err(Code::HasDependants.error(message).with_hint("add CASCADE to drop that too"));
    }
    let mut edits = drop_all(context, ids, 0, cascade)?;
    let uncommented =
        schemas.iter().map(|schema| Change::Comment((Target::Schema(schema.clone()), None), None));
    edits.extend(context.catalog().access_edits(uncommented.collect()));
    edits.extend(schemas.into_iter().map(Edit::DropSchema));
    (context.submit)(Alteration { edits, ..context.alteration() })
}

/// Takes the names of `ids`, and with `cascade` of all that depends on them. The statement `named` only
/// so many of the first, so it is told of the others.
pub(super) fn drop_all(
    context: &Context,
    mut ids: Vec<RelationId>,
    named: usize,
    cascade: bool,
) -> Result<Vec<Edit>> {
    let mut next = 0;
    while let Some(&id) = ids.get(next) {
        if let Some(view) = context.catalog().entries[&id].query_view()
            && !ids.contains(&view)
        {
            ids.push(view);
        }
        for (other, dependant) in context
            .catalog()
            .dependants(id)
            .filter(|(other, _)| !ids.contains(other))
            .collect::<Vec<_>>()
        {
            if !cascade && context.catalog().owner(other).is_none_or(|owner| !ids.contains(&owner))
            {
                let message = format!(
                    "{} cannot be dropped, as {} depends on it",
                    context.catalog().entries[&id].title(),
                    dependant.title()
                );
                return Err(Code::HasDependants
                    .error(message)
                    .with_hint("add CASCADE to drop that too"));
            }
            ids.push(other);
        }
        next += 1;
    }
    let catalog = context.catalog();
    let is_foreign = |id: &&RelationId| {
        !catalog.owns(context.reader.search.user, **id) && catalog.owner(**id).is_none()
    };
    if let Some(other) = ids.iter().find(is_foreign) {
        let message = format!(
            "permission denied: CASCADE would drop {}, which the user does not own",
            catalog.entries[other].title()
        );
        return Err(Code::Forbidden
            .error(message)
            .with_hint("have its owner drop it first, or use CREATE OR REPLACE"));
    }
    ids.iter().try_for_each(|id| check_unused(catalog, *id, &ids))?;
    let unnamed = ids[named..].iter().filter(|id| catalog.owner(**id).is_none());
    context.warn(unnamed.map(|id| format!("drop cascades to {}", catalog.entries[id].title())));
    let indexes =
        Vec::from_iter(ids.iter().flat_map(|id| catalog.indexes_on(*id)).map(|(id, _)| id));
    let edit = |id| if ids[..named].contains(&id) { Edit::Unname(id) } else { Edit::Cascade(id) };
    Ok(BTreeSet::from_iter([&ids[..], &indexes].concat()).into_iter().map(edit).collect())
}
