//! Making, starting and closing sinks.

use std::path::Path as FilePath;

use viewmill_change::{Column, RelationId, Result};
use viewmill_sinks::{Prepared, Sink, Watch};
use viewmill_sql::{CreateSink, Kind};

use crate::catalog::{Body, Entry, Schema, SinkDefinition};
use crate::connectors::{Connector, redacted};
use crate::epochs::State;
use crate::outlets::{Outlet, Target};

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
        let unchanged =
            |old: &Entry| old.reads.contains_key(&relation) && old.connector() == Some(&connector);
        if old.is_some_and(|old| if_not_exists || unchanged(&self.catalog.entries[&old])) {
            return Ok(());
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
