//! The tables of the catalog that are about users, their grants, and the reader's own session.

use std::collections::BTreeSet;

use viewmill_catalog::access::{Target, UserId};
use viewmill_sql::{DEFAULT_CATALOG, Privilege, Rows};

use super::Class;
use super::objects::role_oid;
use crate::listing::Listing;
use crate::query::Reader;

/// The users and roles that the reader may know of: its own, admin, and those who own something.
pub(super) fn known(reader: &Reader) -> BTreeSet<UserId> {
    let access = &reader.catalog().access;
    let mut known = match reader.user.is_admin() {
        true => access.principals.keys().copied().collect(),
        false => access.roles(reader.caller),
    };
    let owners = access.owners.iter().filter(|(id, _)| reader.catalog().knows(reader.user, **id));
    known.extend(owners.map(|(_, owner)| *owner).chain([UserId::ADMIN]));
    known.remove(&UserId::PUBLIC);
    known
}

pub(super) fn roles(reader: &Reader, only_users: bool) -> Rows {
    let principals = &reader.catalog().access.principals;
    let logs_in = |id: &UserId| id.is_admin() || principals[id].verifier.is_some();
    let [name, oid, is_super, bypasses] = match only_users {
        true => ["usename", "usesysid", "usesuper", "usebypassrls"],
        false => ["rolname", "oid", "rolsuper", "rolbypassrls"],
    };
    Listing::of(known(reader).into_iter().filter(|id| logs_in(id) || !only_users))
        .text(name, |id| principals[id].name.clone())
        .number(oid, |id| Some(role_oid(*id)))
        .flag(is_super, |id| Some(id.is_admin()))
        .flag(bypasses, |id| Some(id.is_admin()))
        .flag("rolcanlogin", |id| Some(logs_in(id)))
        .rows()
}

pub(super) fn members(reader: &Reader) -> Rows {
    let (principals, known) = (&reader.catalog().access.principals, known(reader));
    let pairs = known
        .iter()
        .flat_map(|id| principals[id].roles.intersection(&known).map(move |role| (*role, *id)));
    Listing::of(pairs)
        .number("roleid", |it| Some(role_oid(it.0)))
        .number("member", |it| Some(role_oid(it.1)))
        .number("grantor", |_| Some(role_oid(UserId::ADMIN)))
        .rows()
}

/// The grants on whole relations, of which the reader is the owner or a grantee.
pub(super) fn grants(reader: &Reader) -> Rows {
    let catalog = reader.catalog();
    let (access, roles) = (&catalog.access, catalog.access.roles(reader.user));
    let classes = Class::all(reader);
    let mut items = BTreeSet::new();
    for (at, class) in classes.iter().enumerate().filter(|(_, it)| it.index.is_none()) {
        for (user, grants) in access.grants_on(Target::Relation(class.id)) {
            items.extend(
                grants.iter().filter(|(_, column)| column.is_none()).map(|(it, _)| (at, user, *it)),
            );
        }
        items.extend(Privilege::ALL.map(|it| (at, access.owner(class.id), it)));
    }
    items
        .retain(|(at, user, _)| roles.contains(user) || catalog.owns(reader.user, classes[*at].id));
    let name = |user: UserId| {
        if user == UserId::PUBLIC {
            Some("PUBLIC".into())
        } else {
            access.name(user).ok().map(String::from)
        }
    };
    Listing::of(items.into_iter().map(|(at, user, privilege)| (&classes[at], user, privilege)))
        .maybe("grantor", |it| name(access.owner(it.0.id)))
        .maybe("grantee", |it| name(it.1))
        .named(reader.search, |it| it.0.entry)
        .text("privilege_type", |it| it.2)
        .rows()
}

pub(super) fn database(reader: &Reader) -> Rows {
    Listing::of([reader.search.shown_catalog(DEFAULT_CATALOG)])
        .number("oid", |_| Some(1))
        .text("datname", |it| *it)
        .rows()
}

pub(super) fn settings(reader: &Reader) -> Rows {
    Listing::of(reader.session.iter().flat_map(|session| session.all_settings()))
        .text("name", |it| it.0.clone())
        .text("setting", |it| it.1.clone())
        .rows()
}

pub(super) fn cursors(reader: &Reader) -> Rows {
    Listing::of(reader.session.iter().flat_map(|session| session.cursors()))
        .text("name", |it| *it)
        .rows()
}
