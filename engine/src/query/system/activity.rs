//! `pg_stat_activity`. A user sees that others are there, and not who they are or what they do.

use viewmill_sql::{DEFAULT_CATALOG, Rows, without_secrets};

use super::Lister;
use crate::listing::Listing;

/// A longer statement is cut.
const MAX_QUERY_CHARS: usize = 4096;

pub(super) fn backends(lister: &Lister) -> Rows {
    let reader = lister.reader;
    let backends = if lister.wants_rows { reader.shared.backends.list() } else { Vec::new() };
    let items = backends.into_iter().map(|backend| {
        let activity = backend.activity.lock().clone();
        let is_shown = reader.caller.is_admin() || reader.caller == backend.user;
        (backend, activity, is_shown)
    });
    Listing::of(items)
        .text("datname", |_| reader.search.shown_catalog(DEFAULT_CATALOG))
        .small_number("pid", |(backend, ..)| Some(backend.pid))
        .maybe("usename", |(backend, ..)| {
            reader.catalog().access.name(backend.user).ok().map(String::from)
        })
        .text("application_name", |(_, activity, _)| activity.application_name.clone())
        .maybe("client_addr", |(_, activity, _)| Some(activity.address?.ip().to_string()))
        .small_number("client_port", |(_, activity, _)| Some(activity.address?.port().into()))
        .instant("backend_start", |(backend, ..)| Some(backend.started_micros))
        .instant("xact_start", |(_, activity, _)| activity.transaction_micros)
        .instant("query_start", |(_, activity, _)| activity.statement_micros)
        .instant("state_change", |(_, activity, _)| activity.phase_micros)
        .maybe("wait_event_type", |_| None)
        .maybe("wait_event", |_| None)
        .text("state", |(_, activity, _)| activity.phase.name())
        .only_for("usename", |(.., is_shown)| *is_shown)
        .text("query", |(_, activity, is_shown)| match is_shown {
            true => without_secrets(&activity.statement).chars().take(MAX_QUERY_CHARS).collect(),
            false => String::from("<insufficient privilege>"),
        })
        .text("backend_type", |_| "client backend")
        .rows()
}
