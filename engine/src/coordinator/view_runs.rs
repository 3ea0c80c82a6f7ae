//! The runs that hold one view's state in the data folder. Each operator has the state that it had at
//! some time, and the input that it has taken since.

use std::collections::BTreeMap;

use viewmill_change::StateSize;
use viewmill_dataflow::{Form, Loader, Saved};
use viewmill_store::{Chain, Run, Shelf};

use crate::journal::{Item, OperatorPart, Owner};

#[derive(Default)]
pub(super) struct ViewRuns {
    chains: BTreeMap<OperatorPart, Chain>,
    pub is_cold: bool,
    /// As a checkpoint is read, the sides of joins that the runs lack.
    pub indexed: Vec<(usize, usize)>,
}

impl ViewRuns {
    /// The rows of input that an operator has.
    pub fn input_rows(&self, operator: usize) -> usize {
        let own = self.chains.iter().filter(|(part, _)| part.operator == operator);
        own.filter(|(part, _)| part.form != Form::State).map(|(_, chain)| chain.size().rows).sum()
    }

    pub fn size(&self) -> StateSize {
        self.chains.values().map(Chain::size).sum()
    }

    pub fn add_runs(&mut self, part: OperatorPart, runs: impl IntoIterator<Item = Run>) {
        self.chains.entry(part).or_default().extend(runs);
    }

    /// Adds what the workers have `saved`, in the place of all that the `renewed` operators had.
    pub fn add(&mut self, renewed: &[usize], saved: Vec<Saved>) {
        self.chains.retain(|part, _| !renewed.contains(&part.operator));
        for Saved { operator, part, form, keys, rows } in saved {
            self.add_runs(OperatorPart { form, operator, part, keys }, [Run::new(rows)]);
        }
    }

    pub fn shelve(&self) -> impl Iterator<Item = Item> {
        self.chains.iter().map(|(part, chain)| {
            let shelf = Shelf::of_chain(chain.links(part.form == Form::Changes));
            Item::Shelf(Owner::Operator { part: *part, is_cold: self.is_cold }, shelf)
        })
    }

    /// It reads the chains as they are when it is first used, which a checkpoint may have shortened.
    pub fn loader(&self) -> Loader {
        Box::new(self.chains.clone().into_iter().flat_map(|(whose, chain)| {
            let OperatorPart { form, operator, part, keys } = whose;
            let saved = move |rows| Saved { operator, part, form, keys, rows };
            chain.runs().into_iter().map(move |run| run.read().map(saved))
        }))
    }
}
