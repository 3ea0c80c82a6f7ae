//! Opens a connection's stream where its tables are, and removes what was made for it.

use std::time::Duration;

use viewmill_change::Result;
use viewmill_postgres::{Client, Publication, Settings, Slot, Stream, Watch};

use super::history::{History, Position, broken, restored};

/// The session that inspects the catalog is in the stream's way, so it never waits long.
const BRIEFLY: &str = "SET lock_timeout = '200ms'; SET statement_timeout = '25s'";
const MAX_SILENCE: Duration = Duration::from_secs(30);

pub(super) fn inspector(settings: &Settings, watch: Watch) -> Result<Client> {
    let mut client = Client::for_source(settings, watch)?;
    client.max_silence = MAX_SILENCE;
    client.run(BRIEFLY, watch).map(|()| client)
}

/// Goes on from `position`. It fails with [`broken`] if that can never be done.
pub(super) fn resume(
    (slot, publication): (&Slot, &Publication),
    position: Position,
    client: &Client,
    watch: Watch,
) -> Result<(Stream, History)> {
    let name = &slot.name;
    let facts = slot.released(client, watch)?;
    let mut stream = slot.stream(&client.settings, publication, position.start, watch)?;
    if stream.system != position.system {
        return Err(broken("the connection now leads to another PostgreSQL server"));
    }
    let facts = facts.ok_or_else(|| broken(format!("the replication slot {name} is gone")))?;
    if facts.is_lost {
        return Err(broken(format!(
            "PostgreSQL has removed log that the slot {name} needs, as under max_slot_wal_keep_size"
        )));
    } else if facts.confirmed > position.reach {
        return Err(broken(format!(
            "the slot {name} is ahead of the tables: another process has read it, or the data folder is an older copy"
        )));
    } else if stream.end < position.reach {
        return Err(restored());
    } else if !publication.exists(client, watch)? {
        return Err(broken(format!("the publication {} is gone", publication.name)));
    }
    Slot::check_not_standby(client, watch)?;
    stream.start(watch)?;
    Ok((stream, History::resumed(position, facts.confirmed)))
}

/// Drops a slot that is of no more use, so that it holds back no log. One that is ahead of `position`
/// is another reader's. If this fails, the slot goes with the next snapshot or with its tables.
pub(super) fn let_go(slot: &Slot, position: &Position, client: &Client, watch: Watch) {
    if let Ok(Some(facts)) = slot.facts(client, watch)
        && facts.confirmed <= position.reach
    {
        let _ = slot.drop_if_own(client, watch);
    }
}

/// Starts a stream for tables that all need a snapshot, and so have no use for an older slot's log.
pub(super) fn begin(
    (slot, publication): (&Slot, &Publication),
    client: &Client,
    watch: Watch,
) -> Result<(Stream, History)> {
    slot.check(client, watch)?;
    slot.drop_if_own(client, watch)?;
    let named = slot.released(client, watch)?;
    // One that a server of an earlier version has made may lack an option.
    publication.drop_if_own(client, watch)?;
    let mut stream = slot.stream(&client.settings, publication, 0, watch)?;
    Publication::drop_abandoned(client, watch)?;
    // A slot cannot read a publication that is newer than itself.
    publication.provide(client, watch)?;
    let start = match named {
        Some(facts) => facts.confirmed,
        None => slot.create(&mut stream, watch)?,
    };
    stream.start(watch)?;
    let history = History::fresh(stream.system.clone(), start);
    Ok((stream, history))
}

/// Drops the connection's slot and publication, unless the user made them. Its stream must be closed.
pub fn drop_what_was_made(settings: &Settings, is_durable: bool, watch: Watch) -> Result<()> {
    let slot = Slot::of(settings, is_durable);
    let publication = Publication::of(settings, is_durable);
    // A connection that names its slot names its publication too.
    if !slot.is_own {
        return Ok(());
    }
    let dropped = Client::for_source(settings, watch).and_then(|client| {
        // While another process reads the slot, this fails and leaves it the publication too.
        slot.drop_if_own(&client, watch)?;
        publication.drop_if_own(&client, watch)
    });
    let mut remedy = format!(
        "in PostgreSQL, run SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '{}'",
        slot.name
    );
    if publication.is_own {
        remedy += &format!("; DROP PUBLICATION IF EXISTS {}", publication.name);
    }
    dropped.map_err(|error| error.with_hint(remedy))
}
