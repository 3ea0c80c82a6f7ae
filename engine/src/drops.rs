//! `DROP`. Nothing is dropped from under what depends on it, unless `CASCADE` takes that too.

use viewmill_change::{Code, RelationId, Result};
use viewmill_sql::{Kind, Path};

use crate::catalog::Schema;
use crate::epochs::State;
use crate::outlets::Target;

impl State {
    pub fn drop_named(
        &mut self,
        kind: Kind,
        paths: &[Path],
        current: &Schema,
        if_exists: bool,
        cascade: bool,
    ) -> Result<()> {
        let found = paths.iter().map(|path| self.catalog.find(path, current));
        let ids = found.filter(|id| id.is_ok() || !if_exists).collect::<Result<Vec<_>>>()?;
        if let Some(other) =
            ids.iter().map(|id| &self.catalog.entries[id]).find(|entry| entry.kind() != kind)
        {
            let hint = format!("use DROP {}", other.kind().to_string().to_uppercase());
            return Err(Code::WrongKind
                .error(format!("{} is not a {kind}", other.title()))
                .with_hint(hint));
        }
        if let Some((id, owner)) = ids.iter().find_map(|id| Some((id, self.catalog.owner(*id)?))) {
            let message = format!(
                "{} belongs to {}",
                self.catalog.entries[id].title(),
                self.catalog.entries[&owner].title()
            );
            return Err(Code::HasDependants
                .error(message)
                .with_hint("take it out of that view's YAML with ALTER VIEW"));
        }
        self.drop_all(ids, cascade)
    }

    pub fn drop_schemas(
        &mut self,
        schemas: &[Schema],
        if_exists: bool,
        cascade: bool,
    ) -> Result<()> {
        schemas
            .iter()
            .filter(|_| !if_exists)
            .try_for_each(|schema| self.catalog.check_schema(schema))?;
        let inside = self
            .catalog
            .names
            .iter()
            .filter(|(name, _)| schemas.contains(&(name.catalog.clone(), name.schema.clone())));
        let ids: Vec<RelationId> = inside.map(|(_, id)| *id).collect();
        if let Some(first) = ids.first().filter(|_| !cascade) {
            let message = format!(
                "the schema cannot be dropped, as it holds {}",
                self.catalog.entries[first].title()
            );
            return Err(Code::HasDependants
                .error(message)
                .with_hint("add CASCADE to drop that too"));
        }
        self.drop_all(ids, cascade)?;
        self.catalog.schemas.retain(|schema| !schemas.contains(schema));
        Ok(())
    }

    /// Takes the names of `ids`, and with `cascade` of all that depends on them.
    fn drop_all(&mut self, mut ids: Vec<RelationId>, cascade: bool) -> Result<()> {
        let mut next = 0;
        while let Some(&id) = ids.get(next) {
            for (other, dependant) in self
                .catalog
                .dependants(id)
                .filter(|(other, _)| !ids.contains(other))
                .collect::<Vec<_>>()
            {
                if !cascade && self.catalog.owner(other).is_none_or(|owner| !ids.contains(&owner)) {
                    let message = format!(
                        "{} cannot be dropped, as {} depends on it",
                        self.catalog.entries[&id].title(),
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
        self.catalog.names.retain(|_, id| !ids.contains(id));
        self.catalog.version += 1;
        Ok(())
    }

    /// Removes all that has lost its name.
    pub fn sweep(&mut self) -> Result<()> {
        self.catalog.version += 1;
        self.catalog.names.retain(|_, id| self.catalog.entries.contains_key(id));
        let mut ids = self.catalog.upstream(self.catalog.entries.keys().copied());
        ids.retain(|&id| !self.catalog.is_named(id));
        ids.into_iter().rev().try_for_each(|id| self.remove(id))?;
        for change in self.access.outside(&self.catalog.schemas) {
            self.journal.note(crate::journal::Record::Access(Box::new(change.clone())));
            self.access.apply(change);
        }
        self.review_subscribers();
        self.release_lakes()
    }

    /// Drops one thing that nothing depends on.
    pub fn remove(&mut self, id: RelationId) -> Result<()> {
        self.settle()?;
        // One that is failing is not waited for.
        if let Err(error) =
            self.sink(id).map_or(Ok(()), |sink| sink.check()).and_then(|()| self.close_sink(id))
        {
            self.counters.warn(format!("dropped with changes undelivered: {error}"));
        }
        let entry = self.catalog.remove(id).expect("it exists");
        self.changed_at.remove(&id);
        self.access.forget(id);
        let gate = self.refreshers.remove(&id).and_then(|refresher| refresher.gate);
        self.journal.waste(gate.map_or(0, |gate| gate.size().1));
        self.journal.note_removal(id);
        self.journal.waste(entry.table().map_or(0, |table| table.rows.size().1));
        entry.lake().into_iter().for_each(|table| self.journal.waste(table.leave()));
        if entry.materialized().is_some() && self.journal.is_durable() {
            self.journal.waste(self.dataflow.measure(id)?.iter().map(|size| size.bytes).sum());
        }
        for outlet in
            self.outlets.extract_if(.., |outlet| outlet.relation == id || outlet.is_sink(id))
        {
            if let Target::Subscriber(subscriber) = outlet.target {
                subscriber
                    .end(Code::UndefinedRelation.error(format!("{} was dropped", entry.title())));
            }
        }
        if entry.materialized().is_some() { self.dataflow.remove(id) } else { Ok(()) }
    }
}
