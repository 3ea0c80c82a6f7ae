//! The replication slot, for which the database keeps its log, and the snapshots that join its stream.

use std::time::{Duration, Instant};

use viewmill_change::{Code, Result};

use crate::client::{Client, Parameter};
use crate::publication::Publication;
use crate::settings::{Settings, new_identity};
use crate::stream::Stream;
use crate::{Lsn, PATIENCE, Watch};

/// The database takes a moment to notice that the slot's last reader has gone.
const RELEASE_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Slot {
    pub name: String,
    pub is_own: bool,
    /// It ends with the session that made it.
    pub is_temporary: bool,
}

pub struct SlotFacts {
    /// No transaction that committed before this can be read again.
    pub confirmed: Lsn,
    /// How much of its log the database keeps for the slot.
    pub held_bytes: u64,
    /// The database has removed log that the slot needs.
    pub is_lost: bool,
    pub is_active: bool,
}

impl Slot {
    pub fn of(settings: &Settings, is_durable: bool) -> Self {
        let is_own = settings.slot.is_none();
        let name = settings.slot.clone().unwrap_or(settings.own_name(is_durable));
        Self { name, is_own, is_temporary: is_own && !is_durable }
    }

    /// Fails unless the database and the role allow logical replication, and a named slot exists.
    pub fn check(&self, client: &Client, watch: Watch) -> Result<()> {
        let level: String = client.one("SHOW wal_level", &[], watch)?.get(0);
        if level != "logical" {
            return Err(Code::WrongState
                .error(format!("PostgreSQL has wal_level = {level}, and a source needs logical"))
                .with_hint("there, run ALTER SYSTEM SET wal_level = logical, and restart it"));
        }
        Self::check_not_standby(client, watch)?;
        if !self.is_own && self.facts(client, watch)?.is_none_or(|facts| facts.is_lost) {
            let name = &self.name;
            return Err(Code::UndefinedObject
                .error(format!("this database has no slot {name} that can be read with pgoutput"))
                .with_hint(format!(
                    "in PostgreSQL, drop any slot of that name, and run SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')"
                )));
        }
        Ok(())
    }

    /// Fails if the database would take the stream for a synchronous standby. Each commit there would
    /// then wait for our confirmation, and might no longer wait for a real standby.
    pub fn check_not_standby(client: &Client, watch: Watch) -> Result<()> {
        let names: String = client.one("SHOW synchronous_standby_names", &[], watch)?.get(0);
        if !names.contains('*') {
            return Ok(());
        }
        Err(Code::WrongState
            .error(format!(
                "PostgreSQL has synchronous_standby_names = '{names}', so its commits would wait for this source"
            ))
            .with_hint("there, list the standbys by name in that setting"))
    }

    pub fn facts(&self, client: &Client, watch: Watch) -> Result<Option<SlotFacts>> {
        let sql = "SELECT coalesce(confirmed_flush_lsn - '0/0', 0)::int8,
                          greatest(CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                                        ELSE pg_current_wal_lsn() END - restart_lsn, 0)::int8,
                          wal_status IS NOT DISTINCT FROM 'lost',
                          active
                   FROM pg_replication_slots
                   WHERE slot_name = $1 AND database = current_database() AND plugin = 'pgoutput'";
        let rows = client.query(sql, &[Parameter::Text(&self.name)], watch)?;
        Ok(rows.first().map(|row| SlotFacts {
            confirmed: row.get::<_, i64>(0) as Lsn,
            held_bytes: row.get::<_, i64>(1) as u64,
            is_lost: row.get(2),
            is_active: row.get(3),
        }))
    }

    /// As [`Self::facts`], once nobody reads it. This ends the sessions that this process has left.
    pub fn released(&self, client: &Client, watch: Watch) -> Result<Option<SlotFacts>> {
        let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                   WHERE application_name = $1 AND pid IN (SELECT active_pid FROM pg_replication_slots)";
        client.query(sql, &[Parameter::Text(&client.settings.application_name())], watch)?;
        let deadline = Instant::now() + RELEASE_WAIT;
        loop {
            let facts = self.facts(client, watch)?;
            if !facts.as_ref().is_some_and(|facts| facts.is_active) {
                return Ok(facts);
            } else if Instant::now() > deadline {
                return Err(Code::Unreachable
                    .error(format!("another process is reading the replication slot {}", self.name))
                    .with_hint("stop that one; a copy of a data folder has the original's slot"));
            }
            watch()?;
            std::thread::sleep(PATIENCE);
        }
    }

    /// A session that can read it from `start` on.
    pub fn stream(
        &self,
        settings: &Settings,
        publication: &Publication,
        start: Lsn,
        watch: Watch,
    ) -> Result<Stream> {
        Stream::connect(settings, (&self.name, &publication.name), start, watch)
    }

    /// Makes it in the session that will read it, and says where it starts.
    pub fn create(&self, stream: &mut Stream, watch: Watch) -> Result<Lsn> {
        let lifetime = if self.is_temporary { "TEMPORARY" } else { "" };
        Ok(stream.create_slot(&self.name, (lifetime, "NOEXPORT_SNAPSHOT"), watch)?.0)
    }

    pub fn drop_if_own(&self, client: &Client, watch: Watch) -> Result<()> {
        if self.is_own && self.released(client, watch)?.is_some() {
            let name = [Parameter::Text(&self.name)];
            client.query("SELECT pg_drop_replication_slot($1::name)::text", &name, watch)?;
        }
        Ok(())
    }

    /// Has `client` begin a transaction that sees just those which committed before the place that
    /// is returned. Only a new slot can give such a pair, so one is made and let go.
    pub fn begin_snapshot(client: &Client, watch: Watch) -> Result<Lsn> {
        let name = format!("viewmill_snapshot_{}", new_identity());
        let mut session = Stream::connect(&client.settings, (&name, &name), 0, watch)?;
        let (start, snapshot) =
            session.create_slot(&name, ("TEMPORARY", "EXPORT_SNAPSHOT"), watch)?;
        let snapshot = snapshot.replace(['\'', '\\'], "");
        let sql = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT '{snapshot}'"
        );
        client.run(&sql, watch).map(|()| start)
    }

    /// A place that the stream will soon reach, and that is after every commit so far. The stream
    /// has only what is on disk, so a log that goes further is made to flush by an empty message.
    pub fn present_end(client: &Client, watch: Watch) -> Result<Lsn> {
        let sql = "SELECT (CASE
                     WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                     WHEN pg_current_wal_insert_lsn() > pg_current_wal_flush_lsn()
                       THEN pg_logical_emit_message(true, 'viewmill', '')
                     ELSE pg_current_wal_flush_lsn()
                   END - '0/0')::int8";
        Ok(client.one(sql, &[], watch)?.get::<_, i64>(0) as Lsn)
    }
}
