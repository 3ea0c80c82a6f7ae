//! `SHOW GRANTS`, `SHOW USERS`, `SHOW ROLES` and `SHOW POLICIES`.

use viewmill_catalog::access::{Principal, Target, UserId};
use viewmill_change::Result;
use viewmill_sql::{AccessListing, Rows};

use crate::listing::Listing;
use crate::query::Reader;

pub(crate) fn list_access(reader: &Reader, listing: &AccessListing) -> Result<Rows> {
    let catalog = reader.catalog();
    let access = &catalog.access;
    let name = |id: &UserId| access.principals[id].name.clone();
    let names =
        |ids: &std::collections::BTreeSet<UserId>| Vec::from_iter(ids.iter().map(name)).join(", ");
    let (grantee, object) = match listing {
        AccessListing::Grants { grantee, object } => (grantee, object),
        AccessListing::Users | AccessListing::Roles => {
            let is_user = |(id, principal): &(&UserId, &Principal)| {
                id.is_admin() || principal.verifier.is_some()
            };
            let wanted = access.principals.iter().filter(|item| {
                is_user(item) == matches!(listing, AccessListing::Users)
                    && *item.0 != UserId::PUBLIC
            });
            return Ok(Listing::of(wanted)
                .text("name", |item| name(item.0))
                .text("roles", |item| names(&item.1.roles))
                .rows());
        }
        AccessListing::Policies => {
            let mut rows = Vec::new();
            for ((id, is_mask, name), policy) in &access.policies {
                if catalog.is_named(*id) {
                    let kind = if *is_mask { "mask" } else { "rows" };
                    let principals = names(&policy.principals);
                    rows.push((name.clone(), kind, *id, principals, policy.sql.clone()));
                }
            }
            for id in catalog.closed() {
                rows.push((String::new(), "closed", id, String::new(), String::new()));
            }
            return Ok(Listing::of(rows)
                .text("name", |row| row.0.clone())
                .text("kind", |row| row.1)
                .text("object", |row| catalog.entries[&row.2].name.clone())
                .text("principals", |row| row.3.clone())
                .text("definition", |row| row.4.clone())
                .rows());
        }
    };
    let whose = grantee
        .as_ref()
        .map(|name| access.find(name))
        .transpose()?
        .or((!reader.user.is_admin()).then_some(reader.user));
    let (roles, mut rows) = (whose.map(|user| access.roles(user)), Vec::new());
    let is_wanted = |id: &UserId| roles.as_ref().is_none_or(|roles| roles.contains(id));
    let schema = object.as_ref().and_then(|path| reader.schema_at(path).ok()).filter(|schema| {
        catalog.schemas.contains(schema) && catalog.sees_schema(reader.user, schema)
    });
    let find = |path| {
        catalog
            .find_for(reader.user, path, reader.search, None)
            .map(Target::Relation)
            .or_else(|error| schema.map(Target::Schema).ok_or(error))
    };
    let object = object.as_ref().map(find).transpose()?;
    for (id, principal) in
        access.principals.iter().filter(|(id, _)| is_wanted(id) && object.is_none())
    {
        rows.extend(
            principal
                .roles
                .iter()
                .map(|role| (name(id), "MEMBER".to_string(), "role".to_string(), name(role), None)),
        );
    }
    for ((target, id), grants) in access.grants.iter().filter(|((target, id), _)| {
        is_wanted(id) && object.as_ref().is_none_or(|object| object == target)
    }) {
        let (kind, object) = match target {
            Target::Schema((own, schema)) if own == viewmill_sql::DEFAULT_CATALOG => {
                ("schema".into(), schema.clone())
            }
            Target::Schema((own, schema)) => ("schema".into(), format!("{own}.{schema}")),
            Target::Relation(id) => {
                (catalog.entries[id].kind().to_string(), catalog.entries[id].name.to_string())
            }
        };
        rows.extend(grants.iter().map(|(privilege, column)| {
            (name(id), privilege.to_string(), kind.clone(), object.clone(), column.clone())
        }));
    }
    rows.sort();
    Ok(Listing::of(rows)
        .text("grantee", |row| row.0.clone())
        .text("privilege", |row| row.1.clone())
        .text("kind", |row| row.2.clone())
        .text("object", |row| row.3.clone())
        .maybe("column_name", |row| row.4.clone())
        .rows())
}
