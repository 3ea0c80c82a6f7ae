//! What `REPEATABLE READ` needs beyond a snapshot. A view has no history, so while a moment is
//! pinned its later changes are kept, and a read takes them away from its present rows.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use viewmill_change::{BATCH_ROWS, ChangeBatch, RelationId, consolidate};
use viewmill_dataflow::Outputs;

use crate::commands::Pin;

#[derive(Default)]
pub(super) struct Pins(Vec<(Weak<Pin>, BTreeMap<RelationId, Since>)>);

/// What has become of a relation since a pinned moment.
enum Since {
    Changes {
        batches: Vec<ChangeBatch>,
        rows: usize,
        /// They are summed whenever they have doubled, so they take no more than the relation's own rows do.
        summed_rows: usize,
    },
    /// It was built again, suspended or dropped.
    Lost,
}

impl Since {
    fn add(&mut self, changes: &[ChangeBatch]) {
        let Self::Changes { batches, rows, summed_rows } = self else { return };
        batches.extend_from_slice(changes);
        // A batch costs something even with no rows.
        *rows += changes.iter().map(|batch| batch.len().max(16)).sum::<usize>();
        if *rows > 2 * *summed_rows + BATCH_ROWS {
            let Ok(summed) = consolidate(batches) else { return *self = Self::Lost };
            *rows = summed.iter().map(ChangeBatch::len).sum();
            *summed_rows = *rows;
            *batches = summed;
        }
    }
}

impl Pins {
    pub fn add(&mut self, pin: &Arc<Pin>) {
        self.0.push((Arc::downgrade(pin), BTreeMap::new()));
    }

    pub fn forget_ended(&mut self) {
        self.0.retain(|(pin, _)| pin.strong_count() > 0);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn follow(&mut self, changes: &Outputs) {
        for (pin, kept) in &mut self.0 {
            let Some(pin) = pin.upgrade() else { continue };
            for (id, batches) in changes {
                let lacks_rows = pin.0.views.contains_key(id)
                    || pin.0.tables.get(id).is_some_and(|table| !table.rows.has_rows());
                if lacks_rows {
                    let none = Since::Changes { batches: Vec::new(), rows: 0, summed_rows: 0 };
                    kept.entry(*id).or_insert(none).add(batches);
                }
            }
        }
    }

    pub fn lose(&mut self, id: RelationId) {
        for (_, kept) in &mut self.0 {
            kept.insert(id, Since::Lost);
        }
    }

    /// The relation's changes since the pinned moment, unless they are lost.
    pub fn changes_since(&self, pin: &Arc<Pin>, id: RelationId) -> Option<&[ChangeBatch]> {
        let own = self.0.iter().find(|(other, _)| other.as_ptr() == Arc::as_ptr(pin));
        match own.expect("a pin is kept while it is held").1.get(&id) {
            None => Some(&[]),
            Some(Since::Changes { batches, .. }) => Some(batches),
            Some(Since::Lost) => None,
        }
    }
}
