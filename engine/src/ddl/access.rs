//! The statements that change who may do what.

use arrow::array::new_empty_array;
use arrow::datatypes::DataType;
use viewmill_catalog::Catalog;
use viewmill_catalog::access::{
    Change, Grants, Policy, Principal, Protection, Target, UserId, Verifier,
};
use viewmill_change::{Code, Column, Error, RelationId, Result, convert, types};
use viewmill_sql::{
    AccessStatement, Bindings, CreatePolicy, Definition, Kind, Mask, Password, Path, Privilege,
    ROW_NUMBER, Rows, Rule,
};

use super::Context;
use super::views::check_lasting;
use crate::commands::Alteration;
use crate::query::{Reader, masked};

pub(super) fn change(context: &Context, statement: &AccessStatement) -> Result<()> {
    let edits = context.catalog().access_edits(changes(context, statement)?);
    (context.submit)(Alteration { edits, ..context.alteration() })
}

fn secret(password: &Password) -> Result<String> {
    let text = match password {
        Password::Written(text) => text.clone(),
        Password::Variable(name) => std::env::var(name).map_err(|_| {
            Code::BadOption.error(format!("the environment variable {name} is not set"))
        })?,
    };
    Some(text)
        .filter(|text| !text.is_empty())
        .ok_or_else(|| Code::BadOption.error("a password cannot be empty"))
}

fn grantable(
    catalog: &Catalog,
    id: RelationId,
    grants: &[(Privilege, Option<String>)],
) -> Result<Target> {
    let entry = catalog.get(id)?;
    if !entry.is_relation() {
        return Err(Code::WrongKind.error(format!("{} is only admin's", entry.title())));
    }
    for column in grants.iter().filter_map(|(_, column)| column.as_ref()) {
        if entry.metric_view().is_some() {
            return Err(Code::Unsupported
                .error("a grant on some fields of a metric view is not supported")
                .with_hint("grant a metric view whose source is this one"));
        }
        entry
            .layout(std::slice::from_ref(column))
            .map_err(|error| error.suggesting(column, entry.column_names()))?;
    }
    Ok(Target::Relation(id))
}

fn create_policy(context: &Context, create: &CreatePolicy) -> Result<Vec<Change>> {
    let catalog = context.catalog();
    let sql = context.sql;
    let id = context.find(&create.table)?;
    let (entry, key) =
        (catalog.get(id)?, (id, matches!(create.rule, Rule::Mask(..)), create.name.clone()));
    if !matches!(entry.kind(), Kind::Table | Kind::MaterializedView) {
        return Err(Code::WrongKind
            .error(format!("{} stores no rows, and takes no policy", entry.title()))
            .with_hint("put it on the table under it"));
    }
    match catalog.access.policies.get(&key).filter(|_| !create.or_replace) {
        Some(old)
            if create.if_not_exists
                || context.may_repeat && viewmill_sql::holds_statement(&old.sql, sql) =>
        {
            return Ok(Vec::new());
        }
        Some(_) => {
            return Err(Code::DuplicateObject
                .error(format!("policy \"{}\" already exists on {}", create.name, entry.title()))
                .with_hint("use CREATE OR REPLACE"));
        }
        None => {}
    }
    let principals =
        create.principals.iter().map(|name| catalog.access.find(name)).collect::<Result<_>>()?;
    let (columns, title) = (entry.plain_columns(), entry.title());
    let own = if key.1 { Protection::Masks } else { Protection::Rows };
    let before = catalog.access.protected.get(&entry.name).copied();
    let protection = Change::Protected(entry.name.clone(), before.max(Some(own)));
    let rows = Rows::new(
        Column::schema(&[&columns[..], &[Column::new(ROW_NUMBER, DataType::Int64)]].concat()),
        Vec::new(),
    );
    let (reader, mut bindings, mut value) =
        (Reader { excluded: Some(&rows), ..context.reader }, Bindings::default(), None);
    if let Some(select) = create.query() {
        let definition;
        (definition, bindings) =
            Bindings::record(&reader, |catalog| Definition::new(&select, catalog))?;
        check_lasting(&reader, &definition.reads()?)?;
        let query = definition.once(&reader, 0)?;
        if key.1 && !query.is_direct() {
            return Err(Code::Unsupported.error(
                "a subquery, an aggregate or a window function in a mask is not supported",
            ));
        }
        value = Some(new_empty_array(query.schema.field(0).data_type()));
    }
    if let Rule::Mask(names, mask) = &create.rule {
        for name in names {
            let unknown = || {
                Code::UndefinedColumn
                    .error(format!("{title} has no column \"{name}\""))
                    .suggesting(name, columns.iter().map(|column| &column.name))
            };
            let column = columns.iter().find(|column| column.name == *name).ok_or_else(unknown)?;
            let fits = match (mask, &value) {
                (Mask::Named(mask), _) => masked(*mask, &new_empty_array(&column.data_type)),
                (_, value) => {
                    convert(value.as_ref().expect("it has an expression"), &column.data_type)
                        .map_err(|error: Error| {
                            error.at(format_args!(
                                "the mask must give {}",
                                types::name(&column.data_type)
                            ))
                        })
                }
            };
            fits.map_err(|error| column.blame(error))?;
        }
    }
    let policy = Policy { sql: sql.into(), bindings, principals };
    Ok(vec![Change::Policy(key, Some(policy)), protection])
}

fn privileges(
    context: &Context,
    grants: &[(Privilege, Option<String>)],
    objects: &[Path],
    are_schemas: bool,
    grantees: &[String],
    is_given: bool,
) -> Result<Vec<Change>> {
    let catalog = context.catalog();
    let mut changes = Vec::new();
    for path in objects {
        let target = match are_schemas {
            true if grants.iter().any(|(_, column)| column.is_some()) => {
                return Err(Code::BadStatement.error("a schema has no columns"));
            }
            true => context.reader.schema_at(path).and_then(|schema| {
                catalog.check_schema(&schema).map(|()| Target::Schema(schema))
            })?,
            false
                if let Some((other, _)) =
                    grants.iter().find(|(it, _)| !Privilege::ALL.contains(it)) =>
            {
                return Err(Code::BadGrant.error(format!("{other} is a privilege of schemas")));
            }
            false if catalog.get(context.find(path)?)?.name.is_temporary() => {
                return Err(Code::BadGrant
                    .error(format!("\"{path}\" is temporary, and so only its session's")));
            }
            false => grantable(catalog, context.find(path)?, grants)?,
        };
        for name in grantees {
            let id = catalog.access.find(name)?;
            let mut own: Grants =
                catalog.access.grants.get(&(target.clone(), id)).cloned().unwrap_or_default();
            match is_given {
                true => own.extend(grants.iter().cloned()),
                false
                    if own.contains(&(Privilege::Select, None))
                        && grants.iter().any(|(_, column)| column.is_some()) =>
                {
                    let error = Code::WrongState.error(format!("\"{name}\" has SELECT on the whole of \"{path}\", so a column cannot be taken out of it"));
                    return Err(error.with_hint("revoke that, and grant the other columns"));
                }
                false => own
                    .retain(|grant| !grants.contains(grant) && !grants.contains(&(grant.0, None))),
            }
            changes.push(Change::Grants(target.clone(), id, own));
        }
    }
    Ok(changes)
}

fn drop_user(catalog: &Catalog, name: &str) -> Result<Vec<Change>> {
    let (user, _) = catalog.access.own(name)?;
    let mut changes = Vec::new();
    for (id, _) in catalog.access.owners.iter().filter(|(_, owner)| **owner == user) {
        let entry = catalog.get(*id)?;
        if !entry.name.is_temporary() && catalog.is_named(*id) {
            let error = Code::HasDependants
                .error(format!("\"{name}\" cannot be dropped, as it owns {}", entry.title()));
            return Err(
                error.with_hint("drop that, or give it another owner with ALTER ... OWNER TO")
            );
        }
        changes.push(Change::Owner(*id, None));
    }
    changes.push(Change::Principal(user, None));
    Ok(changes)
}

fn changes(context: &Context, statement: &AccessStatement) -> Result<Vec<Change>> {
    let Reader { shared, snapshot, running, .. } = context.reader;
    let catalog = context.catalog();
    let access = &catalog.access;
    let one = |id, principal| Ok(vec![Change::Principal(id, Some(principal))]);
    match statement {
        AccessStatement::Create { name, password, if_not_exists } => {
            let password = password.as_ref().map(secret).transpose()?;
            let verifier = password.as_deref().map(Verifier::new);
            // A script that is run again must not undo a password that the user has changed since.
            let is_repeated = |old: &(UserId, Principal)| {
                old.1.verifier.is_some() == verifier.is_some()
                    && context.may_repeat
                    && old.0 <= shared.at_start.last_user
            };
            if let Ok(old) = catalog.access.own(name)
                && (*if_not_exists || is_repeated(&old))
            {
                if old.1.verifier.zip(password).is_some_and(|(own, given)| !own.accepts(&given)) {
                    running.warn(format!(
                        "user \"{name}\" exists, and keeps its password; ALTER USER sets another"
                    ));
                }
                return Ok(Vec::new());
            } else if verifier.is_some()
                && snapshot.is_serving
                && shared.given_password.get().is_none()
                && access.principals[&UserId::ADMIN].verifier.is_none()
            {
                running.warn("admin has no password, so anyone on this machine can still read everything; set VIEWMILL_ADMIN_PASSWORD".into());
            }
            catalog.access.check_free(name)?;
            one(access.last_id.next(), Principal::new(name, verifier))
        }
        AccessStatement::SetPassword { user, password }
            if access.find(user) == Ok(UserId::ADMIN) =>
        {
            let old = access.principals[&UserId::ADMIN].clone();
            let replaces = shared.given_password.get().cloned().or(old.replaces.clone());
            one(
                UserId::ADMIN,
                Principal { verifier: Some(Verifier::new(&secret(password)?)), replaces, ..old },
            )
        }
        AccessStatement::Owner { path, user } => {
            let id = context.find(path)?;
            grantable(catalog, id, &[])?;
            catalog.check_not_of_sink(id)?;
            let owner = Some(access.find(user)?).filter(|user| !user.is_admin());
            Ok(vec![Change::Owner(id, owner)])
        }
        AccessStatement::SetPassword { user, password } => {
            match (Verifier::new(&secret(password)?), access.own(user)?) {
                (_, (_, Principal { verifier: None, .. })) => {
                    Err(Code::WrongKind
                        .error(format!("\"{user}\" is a role, which has no password")))
                }
                (verifier, (id, old)) => one(id, Principal { verifier: Some(verifier), ..old }),
            }
        }
        AccessStatement::Rename { name, new } => access
            .check_free(new)
            .and_then(|()| access.own(name))
            .and_then(|(id, old)| one(id, Principal { name: new.clone(), ..old })),
        AccessStatement::Drop { names, if_exists } => {
            let names = names.iter().filter(|name| !if_exists || access.names.contains_key(*name));
            Ok(names.map(|name| drop_user(catalog, name)).collect::<Result<Vec<_>>>()?.concat())
        }
        AccessStatement::Roles { roles, members, is_given } => {
            access.membership(roles, members, *is_given)
        }
        AccessStatement::Privileges { grants, objects, are_schemas, grantees, is_given } => {
            privileges(context, grants, objects, *are_schemas, grantees, *is_given)
        }
        AccessStatement::CreatePolicy(create) => create_policy(context, create),
        AccessStatement::DropPolicy { name, table, is_mask, if_exists } => {
            let id = context.find(table)?;
            let mut changes =
                catalog.access.drop_policies(id, name.as_ref(), *is_mask, *if_exists)?;
            // To drop a policy that is not there, with IF EXISTS, opens nothing.
            if name.is_some() && changes.is_empty() {
                return Ok(changes);
            }
            let own = catalog.entries[&id].name.clone();
            let leaves_none = changes.len() == catalog.access.policies_on(id).count();
            let hid_rows = catalog.access.protected.get(&own) == Some(&Protection::Rows);
            if !is_mask && name.is_none() {
                let left = (!leaves_none).then_some(Protection::Masks);
                changes.push(Change::Protected(own, left));
            } else if leaves_none && !hid_rows {
                changes.push(Change::Protected(own, None));
            }
            Ok(changes)
        }
    }
}
