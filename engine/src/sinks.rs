//! Making, starting and closing sinks.

use std::path::Path as FilePath;

use viewmill_change::{Code, Column, RelationId, Result};
use viewmill_sinks::{Prepared, Sink, Watch};
use viewmill_sql::{CreateSink, Kind};

use crate::catalog::{Body, Entry, Materialized, Schema, SinkDefinition};
use crate::connectors::{Connector, redacted};
use crate::epochs::State;
use crate::outlets::{Outlet, Target};

/// The options that decide what a sink writes, and where.
const OUTPUT_OPTIONS: [&str; 7] =
    ["connector", "envelope", "format", "key", "op_column", "path", "topic"];

impl State {
    pub fn sinks(&self) -> impl Iterator<Item = (RelationId, &Outlet, &Sink)> {
        self.outlets.iter().filter_map(|outlet| {
            if let Target::Sink(id, sink) = &outlet.target {
                Some((*id, outlet, sink))
            } else {
                None
            }
        })
    }

    pub fn sink(&mut self, id: RelationId) -> Option<&mut Sink> {
        let outlet = self.outlets.iter_mut().find(|outlet| outlet.is_sink(id))?;
        if let Target::Sink(_, sink) = &mut outlet.target { Some(sink) } else { None }
    }

    fn prepare(
        &self,
        SinkDefinition { connector, columns, key, .. }: &SinkDefinition,
    ) -> Result<Prepared> {
        Prepared::new(
            connector.options(&self.catalog),
            connector.base(),
            &Column::schema(columns),
            key.as_deref(),
            &self.journal.setting(),
        )
    }

    pub fn prepare_sink(&self, id: RelationId) -> Result<Prepared> {
        let entry = self.catalog.get(id)?;
        let Body::Sink(definition) = &entry.body else { unreachable!("it is a sink") };
        self.prepare(definition).map_err(|error| error.at(entry.title()))
    }

    pub fn create_sink(
        &mut self,
        create: CreateSink,
        sql: &str,
        current: &Schema,
        base: &FilePath,
    ) -> Result<()> {
        let CreateSink { path, or_replace, if_not_exists, from, options } = create;
        let (name, sql) = (path.complete(current), redacted(sql, &options));
        let old = self.catalog.taken(&name, Kind::Sink, or_replace || if_not_exists)?;
        let (relation, connector) = (
            self.catalog.find_readable(&from, current)?,
            self.layered(Connector::default(), options, current, base)?,
        );
        if old.is_some() && if_not_exists {
            return Ok(());
        } else if let Some((id, Body::Sink(old))) =
            old.map(|id| (id, &self.catalog.entries[&id].body))
        {
            let [before, after] =
                [&old.connector, &connector].map(|connector| connector.options(&self.catalog));
            let is_same = |name: &str| before.get(name) == after.get(name);
            if old.relation == relation
                && OUTPUT_OPTIONS.into_iter().all(is_same)
                && (old.connector.base() == connector.base() || after.get("path").is_none())
            {
                return self.redirect(id, SinkDefinition { connector, ..old.clone() }, sql);
            } else if after.get("topic").is_some()
                && is_same("topic")
                && is_same("brokers")
                && after
                    .get("envelope")
                    .is_none_or(|envelope| envelope.eq_ignore_ascii_case("diff"))
            {
                return Err(Code::WrongState.error("the topic holds the old sink's changes, which the new one's would be added to").with_hint("choose another topic"));
            }
        }
        self.refresh()?;
        let source = self.check_followable(relation)?;
        let reads = connector
            .connection
            .map(|id| (id, Vec::new()))
            .into_iter()
            .chain([(relation, source.column_names())])
            .collect();
        let definition = SinkDefinition {
            relation,
            connector,
            columns: source.plain_columns(),
            key: source.key(),
        };
        let mut prepared = self.prepare(&definition)?;
        prepared.claim()?;
        old.into_iter().try_for_each(|old| self.remove(old))?;
        let (id, setting) = (self.catalog.new_id(), self.journal.setting());
        self.open_outlet(
            relation,
            prepared.unpromised_key.clone(),
            Target::Sink(id, Sink::new(rand::random(), prepared.is_null(), setting.clone())),
        )?;
        self.catalog.put(id, Entry { reads, ..Entry::new(name, &sql, Body::Sink(definition)) });
        // It is committed before it can deliver anything.
        self.note_whole(id)?;
        self.journal.note_names(self.catalog.copy_names());
        self.flush()?;
        self.sink(id).expect("it was just made").start(prepared, setting, true)
    }

    /// Has a sink go on to the same destination with other options.
    fn redirect(&mut self, id: RelationId, definition: SinkDefinition, sql: String) -> Result<()> {
        let (prepared, entry) = (
            self.prepare(&definition)?,
            self.catalog.entries.get_mut(&id).expect("it was just found"),
        );
        entry.reads.retain(|read, _| *read == definition.relation);
        entry
            .reads
            .extend(definition.connector.connection.map(|connection| (connection, Vec::new())));
        (entry.sql, entry.body) = (sql, Body::Sink(definition));
        self.note_definition(id);
        self.flush()?;
        self.sink(id)
            .into_iter()
            .zip([prepared])
            .for_each(|(sink, prepared)| sink.redirect(prepared));
        Ok(())
    }

    /// Fails if a sink relies on a key of view `id` that `view` would not have in its place.
    pub fn check_keys(&self, id: RelationId, view: &Materialized) -> Result<()> {
        for (sink, ..) in
            self.sinks().filter(|(_, outlet, _)| outlet.relation == id && !outlet.counts_keys())
        {
            let entry = &self.catalog.entries[&sink];
            let Body::Sink(SinkDefinition { connector, columns, key: Some(key), .. }) = &entry.body
            else {
                continue;
            };
            let is_in_key = |at: &usize| {
                key.iter().any(|old| columns[*old].name == *view.kept.schema.field(*at).name())
            };
            if connector.word(&self.catalog, "envelope").is_some_and(|envelope| envelope != "diff")
                && !view.kept.key.as_ref().is_some_and(|new| new.iter().all(is_in_key))
            {
                let message = format!(
                    "{} cannot be replaced, as the key of {} would no longer tell its rows apart",
                    self.catalog.entries[&id].title(),
                    entry.title()
                );
                return Err(Code::HasDependants
                    .error(message)
                    .with_hint("keep the GROUP BY, or drop the sink first"));
            }
        }
        Ok(())
    }

    /// Why a sink is not delivering.
    pub fn check_sink(&self, id: RelationId) -> Result<()> {
        let mut found = self.sinks().filter(|(other, ..)| *other == id);
        found.try_for_each(|(_, outlet, sink)| {
            sink.check().and_then(|()| self.check(outlet.relation)).and_then(|()| outlet.check())
        })
    }

    /// Delivers all that a sink has been sent and stops it. It fails if some changes never got there.
    pub fn close_sink(&mut self, id: RelationId) -> Result<()> {
        self.settle()?;
        let closed = self.sink(id).map_or(Ok(()), Sink::close);
        closed
            .and_then(|()| self.check_sink(id))
            .map_err(|error| error.at(self.catalog.entries[&id].title()))
    }

    /// Begins to close the sinks that have lost their names, and returns their threads.
    pub fn close_dropped_sinks(&mut self) -> Result<Vec<std::thread::JoinHandle<()>>> {
        self.settle()?;
        let ids = self.sinks().map(|(id, ..)| id).filter(|&id| !self.catalog.is_named(id));
        Ok(Vec::from_iter(ids)
            .into_iter()
            .filter_map(|id| self.sink(id)?.start_closing())
            .collect())
    }

    /// Fails if a sink's destination has.
    pub fn check_sinks(&self) -> Result<()> {
        self.sinks().try_for_each(|(id, _, sink)| {
            sink.check().map_err(|error| error.at(self.catalog.entries[&id].title()))
        })
    }

    /// The sinks that a table's changes reach.
    pub fn watches(&self, table: RelationId) -> Vec<Watch> {
        self.sinks()
            .filter(|(_, outlet, _)| self.catalog.upstream([outlet.relation]).contains(&table))
            .map(|(.., sink)| sink.watch())
            .collect()
    }
}
