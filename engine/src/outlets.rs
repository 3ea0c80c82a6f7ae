//! Where a relation's changes leave the engine: sinks and subscribers. While the relation has an
//! error its changes are held back, and their sum is sent once it heals.

use std::path::Path as FilePath;

use viewmill_change::{ChangeBatch, Code, Epoch, RelationId, Result, RowSet, types};
use viewmill_dataflow::Outputs;
use viewmill_sinks::{Prepared, Sink};
use viewmill_sql::{CreateSink, Kind};

use crate::catalog::{Body, Entry, Schema};
use crate::epochs::State;
use crate::subscription::{Subscriber, Subscription};

pub(crate) struct Outlet {
    pub relation: RelationId,
    pub column_names: Vec<String>,
    /// Where those columns are in the relation's changes.
    pub columns: Vec<usize>,
    held: RowSet,
    /// Nothing has been sent yet, so even no change is news.
    is_new: bool,
    pub target: Target,
    /// How many changes it has been given.
    pub sent: u64,
}

pub(crate) enum Target {
    Sink(RelationId, Sink),
    Subscriber(Subscriber),
}

impl Outlet {
    /// Says whether the outlet is still wanted.
    fn offer(&mut self, epoch: Epoch, changes: &[ChangeBatch], healthy: bool) -> bool {
        let changes = changes.iter().map(|batch| batch.project(&self.columns));
        if !healthy {
            changes.for_each(|batch| self.held.add(&batch));
            return true;
        }
        let changes: Vec<ChangeBatch> = self.held.take().into_iter().chain(changes).collect();
        if !std::mem::take(&mut self.is_new) && changes.is_empty() {
            return true;
        }
        self.sent += changes.iter().map(|batch| batch.len() as u64).sum::<u64>();
        match &self.target {
            Target::Sink(_, sink) => sink.send(epoch, changes),
            Target::Subscriber(subscriber) => return subscriber.send(epoch, changes),
        }
        true
    }

    pub fn is_sink(&self, id: RelationId) -> bool {
        matches!(self.target, Target::Sink(sink, _) if sink == id)
    }
}

impl State {
    pub fn deliver(&mut self, changes: &Outputs) {
        for mut outlet in std::mem::take(&mut self.outlets) {
            let changes = changes.get(&outlet.relation).map_or(&[][..], Vec::as_slice);
            let idle = changes.is_empty() && outlet.held.is_empty() && !outlet.is_new;
            if idle || outlet.offer(self.epoch, changes, self.check(outlet.relation).is_ok()) {
                self.outlets.push(outlet);
            }
        }
    }

    /// Fails unless the relation can give its current rows and then its changes.
    pub fn check_followable(&self, id: RelationId) -> Result<&Entry> {
        let entry = self.catalog.get(id)?;
        if entry.kind() == Kind::View {
            return Err(Code::WrongKind
                .error(format!("{} has no changes to follow", entry.title()))
                .with_hint("make it a materialized view"));
        }
        self.check_whole(id).map(|()| entry)
    }

    /// Fails if the relation is a table whose rows have passed and were not kept.
    pub fn check_whole(&self, id: RelationId) -> Result<()> {
        let entry = self.catalog.get(id)?;
        match entry.table().is_none_or(|table| table.rows.is_whole()) {
            true => Ok(()),
            false => Err(Code::WrongState
                .error(format!(
                    "{} has retain = false, and its rows have already passed",
                    entry.title()
                ))
                .with_hint("create its views and sinks before the first query")),
        }
    }

    fn open_outlet(&mut self, relation: RelationId, target: Target) -> Result<()> {
        let entry = self.catalog.get(relation)?;
        let (column_names, held) =
            (entry.column_names(), RowSet::new(&types::of(&entry.schema()))?);
        let columns = entry.layout(&column_names)?;
        let rows = self.snapshot(relation, &columns)?;
        let mut outlet = Outlet {
            relation,
            column_names,
            columns: (0..columns.len()).collect(),
            held,
            is_new: true, sent: 0,
            target,
        };
        outlet.offer(self.epoch, &rows, self.check(relation).is_ok());
        self.outlets.push(Outlet { columns, ..outlet });
        Ok(())
    }

    pub fn subscribe(&mut self, relation: RelationId) -> Result<Subscription> {
        self.refresh()?;
        self.outlets.retain(|outlet| !matches!(&outlet.target, Target::Subscriber(other) if !other.is_wanted()));
        let (subscriber, subscription) = Subscriber::new(self.check_followable(relation)?.schema());
        self.open_outlet(relation, Target::Subscriber(subscriber)).map(|()| subscription)
    }

    pub fn create_sink(
        &mut self,
        create: CreateSink,
        sql: &str,
        current: &Schema,
        base: &FilePath,
    ) -> Result<()> {
        let CreateSink { path, or_replace, if_not_exists, from, options } = create;
        let name = path.complete(current);
        let old = self.catalog.taken(&name, Kind::Sink, or_replace || if_not_exists)?;
        let relation = self.catalog.find_readable(&from, current)?;
        let unchanged = |old: &Entry| {
            old.reads.contains_key(&relation)
                && matches!(&old.body, Body::Sink(same) if *same == options)
        };
        if old.is_some_and(|old| if_not_exists || unchanged(&self.catalog.entries[&old])) {
            return Ok(());
        }
        self.refresh()?;
        let source = self.check_followable(relation)?;
        let reads = [(relation, source.column_names())].into();
        let sink = Prepared::new(options.clone(), base, &source.schema(), source.key().as_deref())?
            .start()?;
        old.into_iter().try_for_each(|old| self.remove(old))?;
        let id = self.catalog.new_id();
        self.open_outlet(relation, Target::Sink(id, sink))?;
        self.catalog.put(
            id,
            Entry { name, sql: sql.into(), columns: Vec::new(), reads, body: Body::Sink(options) },
        );
        Ok(())
    }

    /// Delivers all that a sink has been sent and stops it. It fails if some changes never got there.
    pub fn close_sink(&mut self, id: RelationId) -> Result<()> {
        self.settle()?;
        let Some(Outlet { relation, target: Target::Sink(_, mut sink), .. }) =
            self.outlets.extract_if(.., |outlet| outlet.is_sink(id)).next()
        else {
            return Ok(());
        };
        self.check(relation)
            .and_then(|()| sink.close())
            .map_err(|error| error.at(self.catalog.entries[&id].title()))
    }

    /// Fails if a sink has stopped.
    pub fn check_sinks(&self) -> Result<()> {
        self.outlets.iter().try_for_each(|outlet| match &outlet.target {
            Target::Sink(id, sink) => {
                sink.check().map_err(|error| error.at(self.catalog.entries[id].title()))
            }
            Target::Subscriber(_) => Ok(()),
        })
    }
}
